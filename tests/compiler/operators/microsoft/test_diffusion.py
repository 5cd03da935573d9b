"""ONNX Runtime runs these only on a GPU, so they are held to NumPy."""

import math

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME
from tests.support.contributed import check, floats, sigmoid
from tests.support.models import node_model, random_array

X, GAMMA, BETA, BIAS = floats((2, 3, 5, 12), (12,), (12,), (12,))


def normalised(x):
    grouped = x.reshape(2, 15, 3, 4)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    return (centred / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * GAMMA + BETA


def test_groups_are_normalised_in_either_layout():
    y = normalised(X)
    check("GroupNorm", X, GAMMA, BETA, groups=3, activation=1, expected=[y * sigmoid(y)])
    planes = [np.moveaxis(y, 3, 1)]
    check("GroupNorm", np.moveaxis(X, 3, 1), GAMMA, BETA, groups=3, activation=0, channels_last=0, expected=planes)


def test_halves_are_normalised_with_wider_gains():
    x = X.astype(np.float16)
    expected = [normalised(x.astype(np.float32)).astype(np.float16)]
    check("GroupNorm", x, GAMMA, BETA, groups=3, activation=0, expected=expected, of_largest=1e-3)


@pytest.mark.parametrize("shape", [(2, 3, 5, 12), (2, 1, 1, 12), (2, 12)])
def test_a_skip_is_added_first(shape):
    skip = random_array(*shape, seed=9)
    total = X + (skip[:, None, None] if len(shape) == 2 else skip) + BIAS
    expected = [normalised(total), total]
    check("SkipGroupNorm", X, GAMMA, BETA, skip, BIAS, groups=3, activation=0, outputs=2, expected=expected)


def test_biases_are_fused():
    check("BiasAdd", X[0], BIAS, X[1], expected=[X[0] + BIAS + X[1]])
    value, gate = np.split(X[0] + BIAS, 2, -1)
    expected = value * gate * (1 + np.vectorize(math.erf)(gate / 2**0.5)) / 2
    check("BiasSplitGelu", X[0], BIAS, expected=[expected.astype(np.float32)])


def test_a_convolution_has_its_channels_last():
    weights, bias = floats((4, 2, 3, 6), (4,))
    options = {"group": 2, "pads": [1, 0, 1, 1], "strides": [1, 2]}
    (y,) = ONNX_RUNTIME.run(*node_model("Conv", np.moveaxis(X, 3, 1), np.moveaxis(weights, 3, 1), bias, **options))
    check("NhwcConv", X, weights, bias, expected=[np.moveaxis(y, 1, 3)], **options)
