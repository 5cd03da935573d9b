"""Activations, against their formulas in f64."""

import math

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, call
from tests.support.models import random_array

SIZES = np.array([0, 1e-20, 1e-4, 0.3, 0.5, 1, 2, 3, 4, 9, 20, 45, 89, 105, 1e4, 1e20, 1e38])
X = np.concatenate([SIZES, -SIZES, [np.inf, -np.inf, np.nan]])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


FORMULAS = [
    ("Sigmoid", {}, _sigmoid),
    ("Softplus", {}, lambda x: np.logaddexp(0, x)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
    ("Swish", {"alpha": 0.5}, lambda x: x * _sigmoid(0.5 * x)),
    ("Gelu", {}, lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))),
    ("Gelu", {"approximate": "tanh"}, lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Selu", {"alpha": 2.0, "gamma": 0.5}, lambda x: np.where(x < 0, np.expm1(x), x / 2)),
    ("Celu", {"alpha": 2.0}, lambda x: np.maximum(0, x) + np.minimum(0, 2 * np.expm1(x / 2))),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("LeakyRelu", {"alpha": 3.0}, lambda x: np.where(x < 0, 3 * x, x)),
    ("ThresholdedRelu", {}, lambda x: np.where(x <= 1, 0, x)),
    ("Shrink", {"bias": 0.25}, lambda x: np.where(abs(x) <= 0.5, 0, x - np.sign(x) / 4)),
]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_tiny_huge_and_non_finite_values_keep_their_digits(dtype, rtol):
    with np.errstate(all="ignore"):
        expected = [formula(X).astype(dtype) for _, _, formula in FORMULAS]
    calls = [call(op, X.astype(dtype), **attributes) for op, attributes, _ in FORMULAS]
    assert_calls_match(calls, "static", opset=28, expected=expected, rtol=rtol, atol=1e-17)


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_the_softmax_family_flattens_before_opset_13(opset):
    x = random_array(2, 3, 19) * 30
    calls = [call(op, x, axis=axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (1, 2)]
    assert_calls_match([*calls, call("Softmax", x[:0])], "dynamic", opset=opset)


def test_a_masked_score_has_no_probability():
    x = np.array([[0, -np.inf, 0], [-np.inf] * 3, [1, np.nan, 2]], np.float32)
    expected = np.array([[0.5, 0, 0.5], [np.nan] * 3, [np.nan] * 3], np.float32)
    with np.errstate(divide="ignore"):
        assert_calls_match([call("Softmax", x), call("LogSoftmax", x)], "static", expected=[expected, np.log(expected)])


def test_operands_that_must_not_broadcast_are_refused():
    x = random_array(2, 3)
    assert_refused(call("PRelu", x[0], x), "does not broadcast")
    assert_refused(call("SwiGLU", x, x[0]), "B must have shape [2, 3]", opset=28)
    assert_refused(call("Clip", x, x), "one element")


def test_a_half_softmax_survives_a_sum_beyond_its_range():
    flat = np.zeros((1, 2**17), np.float16)
    assert_calls_match([call("Softmax", flat)], "static", expected=[flat + 2.0**-17], atol=0)
