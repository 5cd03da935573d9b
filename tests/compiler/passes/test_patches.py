import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model


@pytest.mark.parametrize(
    ("height", "width", "pads", "tiled"),
    [(44, 28, [1] * 4, 2), (12, 92, [1] * 4, 2), (36, 40, [2, 0, 0, 2], 2), (42, 29, [1] * 4, 2), (9, 9, [1] * 4, 0)],
)
def test_patches_cover_the_image_and_do_not_depend_on_the_threads(height, width, pads, tiled):
    text = f"""(float[N, 32, {height}, {width}] x) => (y) {{
        a = Conv<pads={pads}>(x, w) gate = Sigmoid(a) b = Mul(a, gate) c = Conv<pads={pads}>(b, w) y = Add(c, b) }}"""
    model, x = text_model(text, constants={"w": random_array(32, 32, 3, 3) / 17}), random_array(2, 32, height, width)
    alone, shared = (compile_for(None, model, threads=threads, l2_bytes=256 << 10) for threads in (1, 2))
    assert shared.count('"tk.tiles"') == tiled
    np.testing.assert_array_equal(alone.run(x)[0], shared.run(x)[0])
    assert_outputs(shared.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=2e-5)


def test_patches_serve_images_of_any_size():
    text = """(float[N, 32, H, W] x) => (y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w, bias) b = Relu(a) c = Conv<pads=[1, 1, 1, 1]>(b, w) y = Add(c, x) }"""
    model = text_model(text, constants={"w": random_array(32, 32, 3, 3) / 17, "bias": random_array(32)})
    compiled = compile_for(None, model, l2_bytes=256 << 10)
    assert compiled.count('"tk.tiles"') == 2
    for batch, height, width in [(1, 1, 1), (2, 5, 41), (1, 16, 12), (1, 37, 30), (0, 8, 8)]:
        x = random_array(batch, 32, height, width)
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=2e-5)
