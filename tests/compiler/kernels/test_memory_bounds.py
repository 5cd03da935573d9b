import faulthandler
import re
from itertools import cycle
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper
from tests.random_graphs.trial import runnable_cpus
from tests.support.command_line import tensorkiln as tensorkiln
from tests.support.compiling import build
from tests.support.guards import run_guarded, slot_offsets
from tests.support.kernels import compile_for
from tests.support.models import graph_model, random_array, text_model

from tensorkiln.driver.children import Death, call_in_child
from tensorkiln.ir.types import BOOL, DTYPE_FROM_ONNX, F32, INT64, STRING, Kind
from tensorkiln.loops.memory import Buffer
from tensorkiln.targets.target import resolve_target

LENGTHS = range(1, 131)
STORED = [dtype for dtype in DTYPE_FROM_ONNX.values() if dtype is not STRING]
OPSET = 28
# One for each width of vector, and this machine's own for the widest.
CPUS = list({resolve_target(cpu=cpu).vector_bytes: cpu for cpu in reversed(runnable_cpus())}.values())


def in_child(check):
    def checked():
        # A stray access is reported by the parent.
        faulthandler.disable()
        try:
            check()
        except pytest.fail.Exception as failure:
            raise AssertionError(failure.msg) from None

    slot_offsets()
    ended = call_in_child(checked, timeout=600)
    assert not isinstance(ended, Death), f"{ended.message}\n{ended.trace or ''}"


def numbers(length, dtype, held_by):
    """A pattern with no short period, of numbers that the type `held_by` holds exactly."""
    ones = np.random.default_rng(length).integers(0, 2, length)
    return (ones if held_by.is_integer or held_by is BOOL else ones + 1).astype(np.float32).astype(dtype.numpy)


def conversions(dtype, lengths):
    """For each length, from a wider type into `dtype`, and from that out again. Complex numbers are only moved."""
    nodes, inputs, expected = [], {}, {}
    for length in lengths:
        wide = INT64 if dtype.is_integer and length % 32 > 16 and not dtype.is_storage_only else F32
        narrow = numbers(length, dtype, dtype)
        if dtype.kind is Kind.COMPLEX:
            nodes.append(helper.make_node("Concat", [f"x{length}"] * 2, [f"y{length}"], axis=0))
            inputs[f"x{length}"], expected[f"y{length}"] = narrow, np.tile(narrow, 2)
            continue
        for side, source, target in (("in", wide, dtype), ("out", dtype, wide)):
            nodes.append(helper.make_node("Cast", [f"x{side}{length}"], [f"y{side}{length}"], to=target.onnx))
            inputs[f"x{side}{length}"] = numbers(length, source, dtype)
            expected[f"y{side}{length}"] = numbers(length, target, dtype)
    return nodes, inputs, expected


def assert_gives(compiled, inputs, expected):
    for name, output in zip(expected, run_guarded(compiled, list(inputs.values())), strict=True):
        assert output.tobytes() == expected[name].tobytes(), name


# Types of one kind and width are moved alike. Neighbours, which have one width, take the CPUs in turn.
_UNLIKE = sorted({(dtype.kind, dtype.bits): dtype for dtype in reversed(STORED)}.values(), key=lambda dtype: dtype.bits)
WAYS = list(zip(_UNLIKE, cycle(CPUS)))


@pytest.mark.parametrize(("dtype", "cpu"), WAYS, ids=str)
def test_every_kind_of_type_stays_in_its_buffers_at_every_length(dtype, cpu):
    def check():
        # A mask that LLVM can see is lowered in ways of its own, so each length is compiled as well as left open.
        nodes, inputs, expected = conversions(dtype, LENGTHS)
        assert_gives(build(graph_model(nodes, inputs, expected, OPSET), f"--target-cpu={cpu}"), inputs, expected)
        # Unoptimised, what passes between the nodes lies in working memory of just its size.
        source, repeats = (dtype, 3) if dtype.kind is Kind.COMPLEX else (F32, 1)
        there_and_back = f"a = Cast<to={dtype.onnx}>(x) b = Cast<to=1>(a) y = Cast<to={dtype.onnx}>(b)"
        body = there_and_back if repeats == 1 else "a = Concat<axis=0>(x, x) y = Concat<axis=0>(a, x)"
        model = text_model(f"(x) => (y) {{ {body} }}", OPSET)
        model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", source.onnx, ["N"]))
        for level in ("-O0", "-O3"):
            compiled = build(model, level, f"--target-cpu={cpu}")
            for length in LENGTHS:
                expected = {f"y of {length}": np.tile(numbers(length, dtype, dtype), repeats)}
                assert_gives(compiled, {"x": numbers(length, source, dtype)}, expected)

    in_child(check)


@pytest.mark.parametrize("access", ["load", "store"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_the_guards_see_a_stray_access(access, shift):
    def astray(buffer, position, *rest):
        return original(buffer, position + shift, *rest)

    original = getattr(Buffer, access)
    with mock.patch.object(Buffer, access, astray):
        compiled = build(text_model("(float[64] x) => (y) { y = Neg(x) }"))
    # The first run has no guards, so its buffers have room to spare.
    x = np.ones(66, np.float32)[1:-1]
    context, slot = compiled._idle_contexts[0], np.ones(66, np.float32)
    context._outputs[0]._slot.buffer, context._outputs[0]._slot.capacity = slot[1:].ctypes.data, 256
    with pytest.raises(AssertionError, match=r"SIGSEGV|wrote outside|not its own"):
        in_child(lambda: run_guarded(compiled, [x]))


@pytest.mark.parametrize("cpu", ["skylake-avx512", "znver5"])
def test_avx512_stores_a_single_narrow_lane_under_its_mask(cpu, tensorkiln):
    """Reads the machine code, so that it holds on a machine that cannot run it."""
    lengths, types = (17, 33, 65, 81), ("uint8", "int16", "bfloat16")
    casts = [(length, getattr(onnx.TensorProto, name.upper())) for length in lengths for name in types]
    nodes = [helper.make_node("Cast", [f"x{length}"], [f"y{length}_{to}"], to=to) for length, to in casts]
    inputs = {f"x{length}": np.zeros(length, np.float32) for length in lengths}
    onnx.save(graph_model(nodes, inputs, [node.output[0] for node in nodes]), "model.onnx")
    flags = ["--target-triple=x86_64-linux-gnu", f"--target-cpu={cpu}", "--print-ir-after=codegen"]
    ended = tensorkiln("compile", "model.onnx", "-o", "model.so", *flags)
    kernels = re.findall(r"^\w*rows_\d+:.*?\.Lfunc_end", ended.output + ended.errors, re.S | re.M)
    assert len(kernels) == len(casts)
    for kernel in kernels:
        assert re.search(r"%[xyz]mm\d+, \S*\(\S+\) \{%k\d\}", kernel)
        assert not re.search(r"(vmovss|vmovd|vextractps)\s.*%xmm\d+, \S*\(", kernel)


def test_a_depthwise_convolution_asks_ahead_only_for_a_large_image():
    text = "(float[1, 35, 40, 45] x) => (y) { y = Conv<group=35, pads=[2, 2, 2, 2], dilations=[2, 2]>(x, w) }"
    model, x = text_model(text, constants={"w": random_array(35, 1, 3, 3)}), random_array(1, 35, 40, 45)
    near, far = (compile_for("avx2", model, l2_bytes=size) for size in (1 << 20, 1 << 14))
    assert [bool(each.count("llvm.prefetch", after="llvm")) for each in (near, far)] == [False, True]
    np.testing.assert_array_equal(run_guarded(far.model, [x]), near.run(x))
