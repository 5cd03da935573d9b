"""Elementwise arithmetic and logic, at the edges of their types."""

import ml_dtypes
import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call
from tests.support.compiling import REFERENCE, build
from tests.support.models import node_model, random_array

SPECIAL = np.array([0.0, -0.0, 1, -1, 2.5, -7.25, np.inf, -np.inf, np.nan], np.float32)
# A list is a constant in the first form, and is folded.
folded_and_not = pytest.mark.parametrize("form", ["static", "run-time"])


@folded_and_not
def test_integer_division_follows_each_rule_of_signs(form):
    a, b = [[7], [-7], [0], [6], [-(2**63)]], [3, -3, 1, 2**62]
    calls = [call("Div", a, b), call("Mod", a, b), call("Mod", a, b, fmod=1)]
    remainder = np.fmod(a, b)
    assert_calls_match(calls, form, expected=[(a - remainder) // b, np.mod(a, b), remainder])


def test_the_lowest_integer_over_minus_one_wraps_and_does_not_trap():
    lowest, minus_one = np.array([-(2**31)], np.int32), np.array([-1], np.int32)
    calls = [call("Div", lowest, minus_one), call("Mod", lowest, minus_one)]
    assert_calls_match(calls, "static", expected=[lowest, np.zeros(1, np.int32)])


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divisor_of_zero_is_an_error(op):
    assert_refused(call(op, np.arange(2), [1, 0]), "division by zero")
    assert_run_fails(call(op, np.arange(2), [1, 0]), "division by zero")


def test_a_float_remainder_of_zero_takes_the_sign_of_the_divisor():
    model, inputs = node_model("Mod", SPECIAL[:, None], SPECIAL, opset=28)
    (actual,), (expected,) = build(model).run(inputs), REFERENCE.run(model, inputs)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@folded_and_not
def test_integer_powers_are_exact(form):
    calls = [
        call("Pow", np.array([3, -3, 2, 7, 0, -2]), [39, 39, 62, 0, 0, 63]),
        call("Pow", np.array([[1], [-1], [2], [-5]], np.int32), [-1, -2]),
        call("Pow", np.array([[1], [-1], [0]]), [2**40, 2**40 + 1]),
        call("Pow", np.array([-1, 4], np.float32), [2**40 + 1, -2]),
        call("Pow", np.array([9, 10], np.int32), 0.5),
    ]
    expected = [
        np.array([3**39, -(3**39), 2**62, 1, 1, -(2**63)]),
        np.array([[1, 1], [-1, 1], [0, 0], [0, 0]], np.int32),
        np.array([[1, 1], [1, -1], [0, 0]]),
        np.array([-1, 1 / 16], np.float32),
        np.array([3, 3], np.int32),
    ]
    assert_calls_match(calls, form, expected=expected)


def test_constant_exponents_agree_with_pow():
    x = abs(random_array(19))
    calls = [call("Pow", x, exponent) for exponent in (0.0, 1.0, 3.0, 0.5, -0.5, -1.0, 1.7, [[2.0]])]
    assert_calls_match(calls, "static", rtol=1e-6)


def test_nan_and_infinities_are_found_and_passed_on():
    calls = [call(op, SPECIAL[:, None], SPECIAL) for op in ("Max", "Min", "LessOrEqual", "Greater", "Equal")]
    calls += [call("Sign", SPECIAL), call("IsInf", SPECIAL, detect_negative=0, detect_positive=0)]
    for dtype in (np.float64, np.float16, ml_dtypes.float8_e5m2):
        calls += [call("IsNaN", SPECIAL.astype(dtype)), call("IsInf", SPECIAL.astype(dtype), detect_positive=0)]
    assert_calls_match(calls, "dynamic", oracle=REFERENCE)


def test_where_moves_every_type_and_broadcasts():
    condition, words = random_array(3, 1, dtype=bool), np.array(["a", "", "ü"], object)
    numbers = (random_array(2, 3).astype(dtype) for dtype in (np.complex64, np.complex128, np.float16, bool))
    pairs = [(words, words[:1]), *map(tuple, numbers)]
    calls = [call("Where", condition, *pair) for pair in pairs]
    assert_calls_match(calls, "dynamic", expected=[np.where(condition, *pair) for pair in pairs])


@pytest.mark.parametrize("cpu", ["host", "generic"])
@pytest.mark.parametrize(("op", "function", "ulps"), [("Expm1", np.expm1, 4), ("Log1p", np.log1p, 3)])
def test_functions_near_zero_keep_their_error_bounds(cpu, op, function, ulps):
    x = np.concatenate([np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32), SPECIAL])
    model, inputs = node_model(op, x, opset=29)
    (actual,) = build(model, f"--target-cpu={cpu}").run(inputs)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], ulps)


def test_unknown_choices_are_refused():
    assert_refused(call("BitShift", np.ones(1, np.uint8), np.ones(1, np.uint8), direction="left"), "'left'")
    assert_refused(call("Mod", SPECIAL, SPECIAL, fmod=2), "fmod is 2")
