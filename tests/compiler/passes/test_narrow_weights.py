import re

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

DEPTH, COLUMNS = 256, 150
FORMS = {
    "half": ("b = Cast<to=1>(w) y = MatMul(x, b)", {"w": random_array(DEPTH, COLUMNS, dtype=np.float16)}),
    "bytes": (
        "b = DequantizeLinear<axis=0>(w, scale) y = Gemm<transB=1>(x, b)",
        {"w": random_array(COLUMNS, DEPTH, dtype=np.int8), "scale": random_array(COLUMNS)},
    ),
    "nibbles": (
        f"y = com.microsoft.MatMulNBits<K={DEPTH}, N={COLUMNS}, block_size=32>(x, w, scale, zero)",
        {
            "w": random_array(COLUMNS, 8, 16, dtype=np.uint8),
            "scale": random_array(COLUMNS, 8),
            "zero": random_array(COLUMNS, 4, dtype=np.uint8),
        },
    ),
    "nibbles with flat scales": (
        f"y = com.microsoft.MatMulNBits<K={DEPTH}, N={COLUMNS}, block_size=32>(x, w, scale)",
        {"w": random_array(COLUMNS, 8, 16, dtype=np.uint8), "scale": random_array(COLUMNS * 8)},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_weights_stay_narrow_and_serve_any_number_of_rows(form):
    nodes, constants = FORMS[form]
    model = text_model(f"(float[M, {DEPTH}] x) => (y) {{ {nodes} }}", domains={"com.microsoft": 1}, constants=constants)
    compiled = compile_for(None, model)
    assert compiled.count('"tk.fused"') == 1
    stored = re.findall(r'"tk.constant".* -> tensor<([\dx]+)xf32>', compiled.dumps["fuse"])
    assert all(np.prod([int(size) for size in shape.split("x")]) < DEPTH * COLUMNS / 8 for shape in stored)
    for rows in (1, 40):
        x = random_array(rows, DEPTH)
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize(("op", "rows", "argument"), [("Expand", 1, [DEPTH, 128]), ("Tile", 64, [4, 1])])
def test_weights_that_only_repeat_a_small_constant_are_packed_whole(op, rows, argument):
    text = f"(float[8, {DEPTH}] x) => (y) {{ w = {op}(small, argument) y = MatMul(x, w) }}"
    model, x = (
        text_model(text, constants={"small": random_array(rows, 128), "argument": argument}),
        random_array(8, DEPTH),
    )
    assert_outputs(compile_for(None, model).run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize(("depth", "groups"), [(240, None), (256, np.arange(256, dtype=np.int32) % 16)])
def test_weights_that_cannot_stay_narrow_are_unpacked_once_and_not_on_every_run(depth, groups):
    constants = {"w": random_array(2000, depth // 16, 8, dtype=np.uint8), "scale": random_array(2000, depth // 16)}
    constants |= {} if groups is None else {"groups": groups}
    operands = "x, w, scale" + ', "", groups' * (groups is not None)
    text = f"""(float[3, {depth}] x) => (y) {{
        y = com.microsoft.MatMulNBits<K={depth}, N=2000, block_size=16>({operands}) }}"""
    model, x = text_model(text, domains={"com.microsoft": 1}, constants=constants), random_array(3, depth)
    compiled = compile_for(None, model)
    assert compiled.count('"tk.fused"') == 1
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)
