import shlex
import sys

import numpy as np
import onnx
import pytest
from tests.support import faults
from tests.support.cases import X, write_case
from tests.support.models import random_array, text_model

from tensorkiln.driver.splits import read_splits
from tensorkiln.flags import Flags
from tensorkiln.testing.running import run_case
from tensorkiln.triage.blame.specimens import Specimen
from tensorkiln.triage.cases import find_cases
from tensorkiln.triage.reduction.outside_checks import OutsideCheck
from tensorkiln.triage.reduction.reducer import NotReducibleError, reduce, reduce_outside
from tensorkiln.triage.reduction.reproducers import write_reproducer
from tensorkiln.triage.validation.subjects import Subject

BLOCK = """
    c{1} = Conv <pads = [1, 1, 1, 1]> (r{0}, filters)
    s{1} = Add(c{1}, r{0})
    r{1} = Relu(s{1})
"""
HEAD = """
    shape = Shape <end = 2> (r3)
    flat_shape = Concat <axis = 0> (shape, rest)
    flat = Reshape(r3, flat_shape)
    bent = Erf(flat)
    y = Softmax(bent)
"""


def network(head=HEAD):
    blocks = "".join(BLOCK.format(number, number + 1) for number in range(3))
    constants = {"filters": random_array(8, 8, 3, 3) / 8, "rest": np.int64([-1])}
    text = f"(float[N, 8, 6, 6] r0) => (y) {{ {blocks} {head} }}"
    return text_model(text, constants=constants, domains={"odd": 1})


def split_of(model, folder):
    onnx.save(model, folder / "big.onnx")
    return read_splits(folder / "big.onnx", Flags())[0]


def nodes_of(reduction):
    return [node.location.node for node in reduction.specimen.nodes]


def fingerprint_of_reproducer(reduction, folder):
    write_reproducer(reduction, folder / "small")
    (result,) = run_case(*find_cases([folder / "small"]), Flags())
    return result.fingerprint


def drop_erf(operation, operands):
    return operands[0] if operation.name == "tk.erf" else None


def drop_relu_after_sum(operation, operands):
    """A fault of fusion: it needs both nodes, and so vanishes if their values are made outputs."""
    source = operands[0].value.producer if operands else None
    return operands[0] if operation.name == "tk.max" and source and source.location.op == "Add" else None


@pytest.mark.parametrize(
    ("plant", "nodes", "stage", "fingerprint"),
    [
        (lambda: faults.in_operator("Conv"), ["c1"], "lower", "mismatch:Conv:value"),
        (lambda: faults.in_operator("Softmax", lambda y: y * np.nan), ["y"], "lower", "mismatch:Softmax:nan"),
        (lambda: faults.in_pass("layout", drop_erf), ["bent"], "layout", "mismatch:Erf:value"),
        (lambda: faults.in_pass("prune", drop_relu_after_sum), ["s1", "r1"], "prune", "mismatch:Relu:value"),
        (lambda: faults.in_kernels("tk.erf"), ["bent"], "generate", "mismatch:Erf:value"),
    ],
    ids=["operator", "nan", "pass", "fusion", "kernel"],
)
def test_a_planted_fault_is_reduced_and_blamed(tmp_path, plant, nodes, stage, fingerprint):
    with plant():
        reduction = reduce(split_of(network(), tmp_path))
        assert fingerprint_of_reproducer(reduction, tmp_path) == reduction.fingerprint == fingerprint
    assert (nodes_of(reduction), reduction.blame.node.node, reduction.blame.stage) == (nodes, nodes[-1], stage)
    assert reduction.specimen.data.inputs[0].size <= 72
    assert fingerprint_of_reproducer(reduction, tmp_path) is None


def test_a_crash_that_needs_a_dynamic_size_keeps_it(tmp_path):
    with faults.in_operator("Erf", lambda y: 1 / 0, when=lambda x: not isinstance(x.shape[0], int)):
        reduction = reduce(split_of(network(), tmp_path))
        assert fingerprint_of_reproducer(reduction, tmp_path) == reduction.fingerprint
    assert reduction.fingerprint.startswith("crash:lower:ZeroDivisionError")
    assert nodes_of(reduction) == ["bent"]


@pytest.mark.parametrize("form", ["big.onnx", "big.mlir"])
def test_a_model_that_no_oracle_runs_is_reduced_in_its_own_form(tmp_path, form):
    model = network("odd = odd.Frobnicate(r3) y = Neg(odd)")
    Specimen(Subject.read(model, Flags()).module, None).write(tmp_path / form)
    reduction = reduce(read_splits(tmp_path / form, Flags())[0])
    assert (reduction.nodes_before, [node.location.op for node in reduction.specimen.nodes]) == (11, ["Frobnicate"])
    assert fingerprint_of_reproducer(reduction, tmp_path) == reduction.fingerprint
    assert {"model.onnx", "model.mlir", "command.txt"} <= {path.name for path in (tmp_path / "small").iterdir()}


def test_test_data_that_no_oracle_confirms_is_not_blamed_on_a_pass(tmp_path):
    write_case(tmp_path, "(float[N] x) => (float[N] y) { t = Abs(x) y = Neg(t) }", outputs=[X])
    (result,) = run_case(*find_cases([tmp_path]), Flags())
    blame = result.validation.blame
    assert (blame.node.node, blame.stage, blame.is_certain) == ("y", None, False)


def test_another_programs_failure_is_kept_and_not_swapped_for_another(tmp_path):
    script = """if True:
        import re, sys
        data = open(sys.argv[1], "rb").read()
        if b"Erf" in data: sys.exit(f"{sys.argv[1]}:{len(data)}: error: failed to legalize 'onnx.Erf'")
        if b"Conv" in data: sys.exit("error: something else")
    """
    check = OutsideCheck(shlex.join([sys.executable, "-S", "-c", script, "{}"]), timeout=30)
    reduction = reduce_outside(split_of(network(), tmp_path), check)
    assert nodes_of(reduction) == ["bent"]
    assert reduction.fingerprint == "exit 1: error failed to legalize onnx.Erf"


def test_a_model_that_does_not_fail_is_not_reduced(tmp_path):
    with pytest.raises(NotReducibleError, match="nothing to reduce"):
        reduce(split_of(network(), tmp_path))


def test_a_reproducer_keeps_a_threshold_and_leaves_an_ignored_output_out(tmp_path):
    model = "(float[2] x) => (a, b) { a = Abs(x) r = Relu(x) b = Neg(r) }"
    case = write_case(tmp_path / "case", model, inputs=())
    lines = ["--input=2xf32=1 2", "--expected_output=(ignored)", "--expected_output=2xf32=-1 -2"]
    (case / "run_module_io_flags.txt").write_text("\n".join([*lines, "--expected_f32_threshold=1e-6"]))
    with faults.in_operator("Abs"), faults.in_operator("Neg", lambda result: result * 1.0001):
        reduction = reduce(read_splits(case / "model.onnx", Flags())[0], case=find_cases([case])[0])
        assert fingerprint_of_reproducer(reduction, tmp_path) == reduction.fingerprint == "mismatch:Neg:value"


def test_what_rounding_leaves_of_nothing_is_not_blamed_for_a_later_fault(tmp_path):
    text = """(float[64, 32] x) => (y) {
        normal = LayerNormalization(x, ones)
        nothing = ReduceMean(normal, last)
        centred = Sub(normal, nothing)
        y = Erf(centred)
    }"""
    model = text_model(text, constants={"ones": np.ones(32, np.float32), "last": np.int64([-1])})
    with faults.in_operator("Erf"):
        assert reduce(split_of(model, tmp_path)).fingerprint == "mismatch:Erf:value"
