"""What ONNX Runtime adds to the default domain, and its small operators."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, build
from tests.support.contributed import check, contributed, floats
from tests.support.models import random_array, text_model

IMAGE = random_array(2, 3, 4, 5)


@pytest.mark.parametrize("opset", [7, 16])
def test_layer_normalisation_comes_before_its_opset(opset):
    check(".LayerNormalization", *floats((2, 3, 20), (3, 20), (3, 20)), axis=1, outputs=3, opset=opset)


@pytest.mark.parametrize("options", [{}, {"across_channels": 1}, {"normalize_variance": 0}])
def test_mean_and_variance_are_normalised_before_opset_9(options):
    check(".MeanVarianceNormalization", IMAGE, opset=8, **options)


def test_a_thresholded_relu_comes_before_its_opset():
    check(".ThresholdedRelu", IMAGE, opset=9, alpha=0.3)


def test_copies_between_devices_do_nothing_to_tensors_or_sequences():
    text = """(float[N] x) => (y) {
        a = MemcpyToHost(x)
        s = SequenceConstruct(a, x)
        t = MemcpyFromHost(s)
        y = ConcatFromSequence <axis = 0> (t)
    }"""
    x = random_array(3)
    np.testing.assert_array_equal(build(text_model(text, 17)).run([x])[0], np.tile(x, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 7, 7)])
def test_matrices_are_inverted(shape, dtype):
    x = random_array(*shape, dtype=dtype)
    check("Inverse", x, expected=[np.linalg.inv(x.astype(np.float64)).astype(dtype)])


def test_an_inverse_needs_pivoting_and_a_singular_matrix_has_none():
    model, inputs = contributed("Inverse", np.float32([[0, 2], [4, 0]]))
    assert_matches_oracle(model, inputs)
    assert not np.isfinite(build(model).run([np.float32([[1, 2], [2, 4]])])[0]).any()


def test_small_operators_match():
    check("Pad", IMAGE, np.array([[0, 1, 2, 0, 0, 0, -1, 3]]), np.float32([2]))
    check("Pad", IMAGE, np.array([0, 0, 2, 0, 0, 0, 1, 3]), mode="reflect")
    check("SampleOp", IMAGE)
    check("Unique", np.float32([2, 1, 1, 3, 4, 3]), outputs=3)
    check("MatMulInteger16", *(random_array(*shape, dtype=np.int16) * 99 for shape in ((3, 5), (5, 4))))
