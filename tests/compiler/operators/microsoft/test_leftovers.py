"""What ONNX Runtime adds to the default domain, and its small operators."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, build
from tests.support.contributed import check, contributed, floats, ints, octets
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


@pytest.mark.parametrize(("mode", "size"), [("bilinear", [3, 4]), ("nearest", [1, 5])])
def test_boxes_are_cropped_and_resized(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.1, 0.2, 0.7], [-0.3, 0.4, 0.8, 1.2]])
    check("CropAndResize", IMAGE, boxes, ints([1, 0, 1]), ints(size), mode=mode, extrapolation_value=7.0)


def test_a_transposed_convolution_takes_its_pads_at_run_time():
    weights, bias = floats((3, 2, 3, 3), (2,))
    options = {"strides": [2, 2], "output_padding": [1, 0], "kernel_shape": [3, 3]}
    check("ConvTransposeWithDynamicPads", IMAGE, weights, np.array([1, 0, 2, 1]), bias, **options)


def test_a_mask_cuts_windows_short():
    check("MaxpoolWithMask", IMAGE, ints(random_array(2, 3, 4, 5) > -0.7), kernel_shape=[2, 3], pads=[0, 1, 1, 1])
    check("MaxpoolWithMask", IMAGE[0], ints([[[0, 1, 1, 0, 1]]]), kernel_shape=[2], strides=[2])


@pytest.mark.parametrize(("kind", "size"), [(0, 32), (1, 32)])
def test_blobs_hold_their_scales(kind, size):
    a, scales = floats((3, 40), (5, 2, 1))
    nibbles, zeros = octets(5, 2, size // 2), octets(5, 2, kind) % 16
    values = np.concatenate([nibbles & 15, nibbles >> 4], 2).astype(np.float32) - (zeros if kind else 8)
    blobs = np.concatenate([scales.view(np.uint8), zeros, nibbles], 2).ravel()
    expected = [a @ (values * scales).reshape(5, -1)[:, :40].T]
    check("MatMulFpQ4", a, blobs, np.array([40, 5]), blk_quant_type=kind, constant=[1, 2], expected=expected)


@pytest.mark.parametrize(("kind", "size"), [(0, 1024), (1, 512), (30, 512), (2, 144), (14, 210), (22, 82), (42, 72)])
def test_packed_rows_are_decoded(kind, size):
    # With this bit clear in every byte, no scale is infinite.
    table = octets(5, size) & 0xBF
    check("GatherPacked", table, np.array([[4, -1], [2, 5]]), K=256, packed_type=kind, output_dtype=1, constant=[0])
