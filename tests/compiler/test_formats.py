"""Generated from the table of formats, so that a new one cannot go untested."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from onnx import helper
from tests.support.kernels import VECTOR_UNITS, Compiled, compile_for
from tests.support.models import graph_model, random_array, text_model
from tests.support.programs import require

from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.formats import FORMATS, Format, format_named, plain
from tensorkiln.ir import dims
from tensorkiln.ir.types import BF16, F32, INT8
from tensorkiln.kernels import blocking, register_shapes
from tensorkiln.passes import integers
from tensorkiln.precision import choice
from tensorkiln.targets.platforms import find_platform
from tensorkiln.targets.target import resolve_target
from tensorkiln.triage.validation.emulation import EmulatedModel

OPEN = dims.symbol("M")
WAYS = [(plain(F32), unit) for unit in VECTOR_UNITS]
WAYS += [
    (format, name) for format in FORMATS for name, unit in VECTOR_UNITS.items() if unit.vector_bytes in format.features
]


def tile_shapes(format, unit):
    """Each register tile that a product can get, as (rows, vectors), with the sizes of one whose tiles are ragged."""
    lanes, found = unit.vector_bytes // format.sums.size, {}
    for rows in (OPEN, *range(1, 33)):
        for columns in range(lanes - 1, 9 * lanes, lanes):
            tiling = register_shapes.Tiling(rows, format, unit)
            height = tiling.height(vectors := tiling.width(columns) // lanes)
            is_ragged = rows == OPEN or (rows > height and rows % height > 0)
            if is_ragged > found.get((height, vectors), [-1])[0]:
                found[height, vectors] = is_ragged, rows, columns
    return {shape: sizes for shape, (_, *sizes) in found.items()}


def products(format, sizes, depth=19):
    """A model with a product of each size, its inputs, and its weights. Both have the extremes of the format."""
    nodes, inputs, weights, largest = [], {}, {}, format.largest_weight or INT8.highest
    for number, (rows, columns) in enumerate(sizes):
        x = random_array(1, 37 if rows == OPEN else rows, depth, dtype=np.uint8)
        w = np.clip(random_array(depth, columns, dtype=np.int8), -largest, largest)
        x[0, 0], w[:, 0], w[:, -1] = 255, largest, -largest
        # Small whole numbers make the sums of floats exact too.
        inputs[f"x{number}"], weights[f"w{number}"] = (
            each.astype(F32.numpy) if format.sums is F32 else each for each in (x, w)
        )
        nodes.append(
            helper.make_node(
                "MatMul" if format.sums is F32 else "MatMulInteger", [f"x{number}", f"w{number}"], [f"y{number}"]
            )
        )
    # It extends a cache, or weights would not be widened for a number of rows that is not known.
    nodes.append(helper.make_node("Concat", ["x0", "x0"], ["cache"], axis=1))
    model = graph_model(nodes, inputs, [node.output[0] for node in nodes], constants=weights)
    for port, (rows, _) in zip(model.graph.input, sizes, strict=True):
        if rows == OPEN:
            port.type.tensor_type.shape.dim[1].dim_param = "M"
    return model, list(inputs.values()), list(weights.values())


def is_for_arm(format):
    return any("aarch64" in name for name in format.intrinsics[0].names.values())


def flags_for(format):
    """Whole numbers this small are exact in bf16 too."""
    return ["--precision=bf16"] if format.rows is BF16 else []


@pytest.fixture(autouse=True)
def narrow_every_product(monkeypatch):
    monkeypatch.setattr(choice, "has_plain_weights", lambda _: False)
    monkeypatch.setattr(choice, "_LEAST_WEIGHTS", 0)


def assert_exact(compiled, inputs, weights):
    for product, x, w in zip(compiled.run(*inputs), inputs, weights, strict=False):
        np.testing.assert_array_equal(product, x.astype(np.int64) @ w.astype(np.int64))


@pytest.mark.parametrize(("format", "unit"), WAYS, ids=lambda x: x if isinstance(x, str) else x.name or "plain")
def test_a_format_is_exact_at_every_tile_shape(format, unit, monkeypatch):
    """With its instructions where this machine has them, and otherwise by its portable step."""
    unit, reached = replace(VECTOR_UNITS[unit], formats=(format.name,)), set()
    shapes = tile_shapes(format, unit)
    model, inputs, weights = products(format, list(shapes.values()))

    def recording(plan, *arguments, initialise=blocking.Blocking.__init__):
        initialise(plan, *arguments)
        reached.add((plan.format, plan.height, plan.width // plan.lanes))

    monkeypatch.setattr(blocking.Blocking, "__init__", recording)
    assert_exact(compile_for(unit, model, *flags_for(format)), inputs, weights)
    assert reached == {(format, *shape) for shape in shapes}


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_a_format_s_portable_step_is_exact(format):
    model, inputs, weights = products(format, [(7, 21)])
    with mock.patch.object(Format, "is_on", return_value=False):
        compiled = compile_for("avx2", model, *flags_for(format), formats=(format.name,))
    assert compiled.count(f'format = "{format.name}"') == 1 and "tk.dot" not in {x.name for x in compiled.loops.walk()}
    assert_exact(compiled, inputs, weights)


@pytest.mark.parametrize(
    ("format", "width"),
    [(format, width) for format in FORMATS for width in format.features],
    ids=lambda x: getattr(x, "name", x),
)
def test_llvm_has_a_format_s_instructions_at_each_width(format, width, tmp_path):
    """It reads the machine code, and so needs no machine that can run it."""
    feature, is_arm = format.features[width], is_for_arm(format)
    triple = "aarch64-linux-gnu" if is_arm else "x86_64-linux-gnu"
    cpu = "generic" if is_arm else {16: "x86-64", 32: "x86-64-v3", 64: "x86-64-v4"}[width]
    flags = parse_flags(
        [
            f"--target-triple={triple}",
            f"--target-cpu={cpu}",
            f"--target-features=+{feature}",
            "--print-ir-after=codegen",
            *flags_for(format),
        ]
    ).flags
    assert format.is_on(resolve_target(triple, cpu, f"+{feature}"))
    dumps = Compiled({})
    with mock.patch.object(integers, "formats_of", return_value=[format]):
        report = compile_model(products(format, [(7, 21)])[0], tmp_path / "model.so", flags, dumps)
    assert report.outcome == "ok" and all(mnemonic in dumps.dumps["codegen"] for mnemonic in format.name.split("+"))


@pytest.mark.parametrize("format", [each for each in FORMATS if is_for_arm(each)], ids=lambda format: format.name)
def test_an_aarch64_format_is_exact_under_emulation(format, tmp_path):
    require("qemu-aarch64")
    model, inputs, weights = products(format, [(7, 21), (OPEN, 40)])
    target = ["--target-triple=aarch64-linux-gnu", "--target-cpu=generic", f"--target-features=+{format.features[16]}"]
    flags = parse_flags([*target, *flags_for(format), "--print-ir-after=codegen"]).flags
    compile_model(model, library := tmp_path / "model.so", flags, dumps := Compiled({}))
    assert format.name in dumps.dumps["codegen"]
    emulated = EmulatedModel(library, find_platform(flags.target_triple))
    assert_exact(Compiled({}, emulated), inputs, weights)


def innermost_loops(assembly):
    """Those of one block, as their instructions."""
    blocks = re.findall(r"^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", assembly, re.DOTALL | re.MULTILINE)
    return [body[: found.start()].splitlines() for label, body in blocks if (found := re.search(rf"{label}\b", body))]


@pytest.mark.parametrize(
    ("triple", "cpu", "name"),
    [
        *(("x86_64", "znver4", name) for name in (None, "vpdpbusd", "vdpbf16ps")),
        *(("x86_64", "skylake-avx512", name) for name in (None, "pmaddubsw")),
        *(("x86_64", "znver3", name) for name in (None, "pmaddubsw")),
        *(("aarch64", "neoverse-v2", format and format.name) for format in (None, *filter(is_for_arm, FORMATS))),
    ],
)
def test_no_register_tile_spills_its_sums(triple, cpu, name, tmp_path, monkeypatch):
    format, target = format_named(name, F32), resolve_target(f"{triple}-linux-gnu", cpu)
    model = products(format, list(tile_shapes(format, target).values()), depth=64)[0]
    words = [f"--target-triple={target.triple}", f"--target-cpu={cpu}", "--print-ir-after=codegen", *flags_for(format)]
    for chooser in (integers, choice):
        monkeypatch.setattr(chooser, "formats_of", lambda _: [format])
    compile_model(model, tmp_path / "model.so", parse_flags(words).flags, dumps := Compiled({}))
    step = name or "fmadd|fmla"
    loops = [x for x in innermost_loops(dumps.dumps["codegen"]) if sum(bool(re.search(step, line)) for line in x) >= 8]
    spills = [sum(bool(re.search(r"[xyz]mm.*%rsp|%rsp.*[xyz]mm|\bq\d+, \[sp", line)) for line in x) for x in loops]
    assert loops and not any(spills)


@pytest.mark.parametrize("cpu", ["znver3", "x86-64-v4"])
def test_no_tile_that_skips_zeros_spills_though_its_rows_lie_apart(cpu, tmp_path):
    text = "(float[1, 1024, 14, 14] x) => (y) { r = Relu(x) y = Conv<strides=[2, 2]>(r, w) }"
    model = text_model(text, constants={"w": random_array(512, 1024, 1, 1)})
    words = ["--target-triple=x86_64-linux-gnu", f"--target-cpu={cpu}", "--print-ir-after=codegen"]
    compile_model(model, tmp_path / "model.so", parse_flags(words).flags, dumps := Compiled({}))
    loops = [x for x in innermost_loops(dumps.dumps["codegen"]) if any("movswq" in line for line in x)]
    assert loops and not any(re.search(r"[yz]mm.*%rsp|%rsp.*[yz]mm", line) for loop in loops for line in loop)
