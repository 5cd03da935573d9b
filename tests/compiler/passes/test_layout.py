import numpy as np
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model


def test_an_image_stays_channels_last_through_a_border_of_one_pixel():
    text = """(float[1, 3, 12, 20] x) => (y) {
        a = Conv(x, first) p = Pad<mode="reflect">(a, pads) y = Conv(p, second) }"""
    constants = {
        "first": random_array(16, 3, 1, 1),
        "second": random_array(16, 16, 2, 2),
        "pads": np.array([0, 0, 1, 1] * 2),
    }
    compiled, x = compile_for("avx2", model := text_model(text, constants=constants)), random_array(1, 3, 12, 20)
    assert compiled.count("1x14x22x16xf32") and not compiled.count("1x16x14x22xf32")
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), atol=1e-4)


def test_a_transposed_bias_is_not_gathered_for_each_window():
    text = """(float[5, 3, 16, 16] scores) => (y) {
        t = Transpose<perm=[2, 0, 1]>(table) b = Sigmoid(t) y = Add(scores, b) }"""
    model, x = text_model(text, constants={"table": random_array(16, 16, 3)}), random_array(5, 3, 16, 16)
    compiled = compile_for("avx2", model)
    assert "vector.gather" not in {operation.name for operation in compiled.loops.walk()}
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), atol=1e-6)
