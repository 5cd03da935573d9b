"""Reaches each kernel's hard cases by construction, for every kind of vector unit, whatever this machine's is."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper
from tests.random_graphs.reach import missed, reached_by
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import VECTOR_UNITS, VNNI_UNITS, compile_for, on_every_vector_unit
from tests.support.models import graph_model, random_array, text_model

from tensorkiln.ir import dims
from tensorkiln.ir.types import F32
from tensorkiln.kernels import blocking, tiles
from tensorkiln.kernels.dots import registers_for

UNITS = VECTOR_UNITS | VNNI_UNITS
# VNNI adds an instruction to a unit, and changes no other.
FORMATS = [(name, each) for name, unit in VECTOR_UNITS.items() for each in (None, *unit.instructions)]
FORMATS += [(name, "vpdpbusd") for name in VNNI_UNITS]


def tile_shapes(unit, instruction):
    """Each register tile that a product can get, as (rows, vectors), with the sizes of one whose tiles are ragged."""
    lanes, spare, found = unit.vector_bytes // 4, registers_for(instruction), {}
    for rows in (dims.symbol("M"), *range(1, 33)):
        for columns in range(lanes - 1, 9 * lanes, lanes):
            vectors = tiles.panel_width(rows, columns, F32, unit, temporaries=spare) // lanes
            height = tiles.tile_rows(rows, vectors, unit, temporaries=spare)
            is_ragged = not isinstance(rows, int) or (rows > height and rows % height > 0)
            if is_ragged > found.get((height, vectors), [-1])[0]:
                found[height, vectors] = is_ragged, rows, columns
    return {shape: sizes for shape, (_, *sizes) in found.items()}


@pytest.mark.parametrize(("unit", "instruction"), FORMATS)
def test_a_product_is_right_at_every_tile_shape(unit, instruction, monkeypatch):
    unit = replace(UNITS[unit], instructions=(instruction, "pmaddwd"))
    shapes, nodes, inputs, weights, reached = tile_shapes(unit, instruction), [], {}, {}, set()
    for number, (rows, columns) in enumerate(shapes.values()):
        x, w = (
            random_array(37 if rows == dims.symbol("M") else rows, 19, dtype=np.uint8),
            random_array(19, columns, dtype=np.int8),
        )
        w = w // 2 if instruction == "pmaddubsw" else w
        # Small whole numbers make the sums of floats exact too.
        inputs[f"x{number}"], weights[f"w{number}"] = (x, w) if instruction else (np.float32(x), np.float32(w))
        nodes.append(
            helper.make_node("MatMulInteger" if instruction else "MatMul", [f"x{number}", f"w{number}"], [f"y{number}"])
        )
    # It extends a cache, or weights would not be widened for a number of rows that is not known.
    nodes.append(helper.make_node("Concat", ["x0", "x0"], ["cache"], axis=0))
    model = graph_model(nodes, inputs, [node.output[0] for node in nodes], constants=weights)
    for port, (rows, _) in zip(model.graph.input, shapes.values(), strict=True):
        if not isinstance(rows, int):
            port.type.tensor_type.shape.dim[0].dim_param = "M"

    def recording(plan, *arguments, initialise=blocking.Blocking.__init__):
        initialise(plan, *arguments)
        reached.add((plan.instruction, plan.height, plan.width // plan.lanes))

    monkeypatch.setattr(blocking.Blocking, "__init__", recording)
    *products, _ = compile_for(unit, model).run(*inputs.values())
    assert reached == {(instruction, *shape) for shape in shapes}
    for product, x, w in zip(products, inputs.values(), weights.values(), strict=True):
        np.testing.assert_array_equal(product, x.astype(np.int64) @ w.astype(np.int64))


# No size is a multiple of a vector or of a tile.
RAGGED = {
    "rows": ("(float[300, 67] x) => (y) { y = Softmax(x) }", {}),
    "contraction": ("(float[59, 96] x) => (y) { r = Relu(x) y = MatMul(r, w) }", {"w": random_array(96, 131)}),
    "integer contraction": (
        "(uint8[239, 97] x) => (y) { y = MatMulInteger(x, w) }",
        {"w": random_array(97, 131, dtype=np.int8) // 2},
    ),
    "depthwise": (
        "(float[1, 35, 29, 31] x) => (y) { y = Conv<group=35, pads=[1, 1, 1, 1]>(x, w) }",
        {"w": random_array(35, 1, 3, 3)},
    ),
    "transforms": ("(float[1, 67, 23, 21] x) => (y) { y = Conv(x, w) }", {"w": random_array(69, 67, 3, 3) / 25}),
    "integer transforms": (
        "(uint8[1, 66, 23, 21] x) => (y) { y = ConvInteger(x, w) }",
        {"w": random_array(69, 66, 3, 3, dtype=np.int8) // 8},
    ),
    "tiles": (
        "(float[2, 401, 19] x, float[2, 19, 401] k) => (y) { s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x) }",
        {},
    ),
    "scatter": (
        "(float[5, 19] x, float[2, 19] updates) => (y) { y = ScatterND(x, at, updates) }",
        {"at": np.array([[3], [1]])},
    ),
}


@on_every_vector_unit
def test_every_kernel_is_right_with_partial_vectors_and_tiles_on_two_threads(unit):
    reached = Counter()
    for kernel, (text, constants) in RAGGED.items():
        model = text_model(text, constants=constants)
        tensors = (port.type.tensor_type for port in model.graph.input)
        inputs = [
            random_array(*(size.dim_value for size in x.shape.dim), dtype=helper.tensor_dtype_to_np_dtype(x.elem_type))
            for x in tensors
        ]
        # Faster instructions would make Winograd's form for bytes not worth while.
        only_words = {"instructions": ("pmaddwd",)} if kernel == "integer transforms" else {}
        compiled = compile_for(unit, model, **only_words)
        assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs), atol=1e-4)
        reached.update(case for case in reached_by(compiled.loops, has_pool=True) if case[0] == kernel)
    assert missed(reached) == []
