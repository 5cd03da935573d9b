import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import node_model, random_array, text_model


@pytest.mark.parametrize(
    ("shape", "axes"), [((1 << 17,), [0]), ((2, 70, 1030), [1, 2]), ((1, 3, 300, 301), [0, 1, 2, 3])]
)
def test_a_long_reduction_is_cut_into_parts_whose_sum_does_not_depend_on_the_threads(shape, axes):
    model, (x,) = node_model("ReduceSum", random_array(*shape), np.array(axes), constant=[1])
    alone, shared = (compile_for(None, model, threads=threads) for threads in (1, 2))
    assert shared.count('"tk.reduce"') == 2
    np.testing.assert_array_equal(alone.run(x)[0], shared.run(x)[0])
    np.testing.assert_allclose(shared.run(x)[0], x.sum(tuple(axes), np.float64, keepdims=True), atol=2e-3)


def test_a_pool_along_the_vectors_reads_a_padded_copy():
    model = text_model("(float[1, 3, 20, 37] x) => (y) { y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x) }")
    compiled, x = compile_for(None, model), random_array(1, 3, 20, 37)
    assert compiled.count('"tk.copy"') == 1
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]))


def test_a_group_normalisation_after_a_convolution_gathers_nothing():
    text = """(float[1, 3, 12, 12] x) => (y) {
        c = Conv(x, w) groups = Reshape(c, shape) y = InstanceNormalization(groups, scale, scale) }"""
    model = text_model(text, constants={"w": random_array(32, 3, 1, 1), "shape": [1, 8, -1], "scale": random_array(8)})
    compiled, x = compile_for(None, model), random_array(1, 3, 12, 12)
    assert "masked.gather" not in compiled.dumps["llvm"]
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]))


def test_an_empty_padded_tensor_is_no_pool():
    text = "(float[0, N] x) => (y) { p = Pad(x, pads) y = ReduceSum(p, axes) }"
    compiled = compile_for(None, text_model(text, constants={"pads": [0, 1, 0, 1], "axes": [0]}))
    np.testing.assert_array_equal(compiled.run(random_array(0, 3))[0], np.zeros((1, 5)))
