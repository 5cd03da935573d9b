"""Reductions and running sums, over axes that are known early or late."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, in_every_form
from tests.support.compiling import REFERENCE, assert_outputs, build, rejection_of
from tests.support.models import random_array, text_model

X = random_array(3, 4, 19)


@in_every_form
def test_axes_may_come_in_any_order_and_sign(form):
    calls = [
        call("ReduceSum", X, [2, 0], keepdims=0),
        call("ReduceMean", X, [-2], keepdims=0),
        call("ReduceLogSumExp", X * 100, [-1]),
        call("ReduceMin", random_array(3, 1, 5, dtype=np.int8), [1, 2]),
        call("ReduceL2", random_array(3, 5, dtype=np.int32), [0]),
        call("ReduceProd", X[0, 0, 0, ...]),
        call("ReduceSumSquare", X, None, noop_with_empty_axes=1),
    ]
    assert_calls_match(calls, form)


@in_every_form
def test_an_empty_set_gives_the_identity(form):
    values = {"Sum": 0, "Prod": 1, "Max": -np.inf, "LogSumExp": -np.inf, "Mean": np.nan}
    calls = [call(f"Reduce{name}", np.zeros((2, 0), np.float32), [1], keepdims=0) for name in values]
    assert_calls_match(calls, form, expected=[np.full(2, value, np.float32) for value in values.values()])


def test_old_opsets_take_axes_as_an_attribute():
    calls = [call(f"Reduce{name}", abs(X), axes=[0, -1], keepdims=0) for name in ("Sum", "L1", "LogSum", "Max")]
    assert_calls_match([*calls, call("ReduceMean", X), call("ArgMin", X, axis=1)], "static", opset=11)


def test_large_and_non_finite_values_survive():
    x = np.array([[np.inf, 1], [-np.inf, -np.inf], [np.nan, 1], [1, np.nan], [3e38, 3e38]], np.float32)
    calls = [call("ReduceLogSumExp", x, [1]), call("ReduceMax", x, [1]), call("ArgMax", x, axis=1)]
    calls += [call("ReduceMean", np.full(3, 2**31 - 1, np.int32))]
    peaks = x.max(1, keepdims=True)
    assert_calls_match(calls, "static", expected=[peaks, peaks, x.argmax(1)[:, None], np.array([2**31 - 1], np.int32)])


def test_the_number_of_axes_may_change_between_runs():
    model = build(text_model("(float[3,4,19] x, int64[K] axes) => (y) { y = ReduceSum(x, axes) }"))
    for axes in ([], [1], [-1, 0], [0, 1, 2]):
        assert_outputs(model.run([X, np.array(axes, np.int64)]), [X.sum(tuple(axes) or None, keepdims=True)])


def test_dropping_an_unknown_number_of_axes_needs_a_declared_rank():
    text = "(float[3,4,19] x, int64[K] axes) => (%s y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    assert "declare" in rejection_of(text_model(text % "")).diagnostics[0].help
    assert_outputs(build(text_model(text % "float[?]")).run([X, np.array([0, 2])]), [X.sum((0, 2))])


@pytest.mark.parametrize("op", ["ReduceSum", "CumSum"])
def test_an_axis_out_of_range_is_an_error(op):
    assert_refused(call(op, X, [3]), "axis 3 is out of range")
    assert_run_fails(call(op, X, [-4]), "axis -4 is out of range")


def test_there_is_no_largest_of_nothing():
    assert_run_fails(call("ArgMax", X[:0]), "nothing to choose from")


@in_every_form
def test_running_totals_go_along_any_axis(form):
    calls = [
        call("CumSum", X, 0, exclusive=1),
        call("CumSum", random_array(2, 50, 33, dtype=np.int64), 1, reverse=1, exclusive=1),
        call("CumProd", X.astype(np.float64), -1, reverse=1),
        call("CumSum", X[:, :0], 0),
    ]
    assert_calls_match(calls, form, opset=26, oracle=REFERENCE)


def test_a_long_running_log_sum_does_not_drift():
    x = np.zeros(100_000, np.float32)
    expected = np.log(np.arange(1, x.size + 1)).astype(np.float32)
    assert_calls_match([call("LogCumSumExp", x)], "static", opset=29, expected=[expected], rtol=1e-6)
