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


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("depth", "side", "window", "is_fused"),
    [(32, 44, 2, True), (32, 48, 4, True), (32, 42, 2, False), (3, 50, 2, True), (3, 51, 3, True), (3, 51, 2, False)],
)
def test_a_pool_runs_on_each_tile_while_it_is_in_the_cache(pool, depth, side, window, is_fused):
    text = f"""(float[N, {depth}, {side}, {side}] x) => (y) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, w, bias) b = Relu(a)
        y = {pool}<kernel_shape=[{window}, {window}], strides=[{window}, {window}]>(b) }}"""
    model = text_model(text, constants={"w": random_array(32, depth, 3, 3) / 17, "bias": random_array(32)})
    compiled = compile_for("avx512", model, l2_bytes=256 << 10)
    assert (compiled.dumps["fuse"].rfind("task = ") > compiled.dumps["fuse"].rfind('"tk.reduce"')) == is_fused
    for batch in (0, 1, 3):
        x = random_array(batch, depth, side, side)
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=2e-5)


def test_two_summed_convolutions_and_their_pool():
    text = """(float[1, 32, 48, 48] x) => (y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w) b = Conv<pads=[1, 1, 1, 1]>(x, v) c = Add(a, b)
        y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) }"""
    weights, x = random_array(2, 32, 32, 3, 3) / 17, random_array(1, 32, 48, 48)
    model = text_model(text, constants={"w": weights[0], "v": weights[1]})
    compiled = compile_for("avx512", model, l2_bytes=256 << 10)
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=2e-5)
