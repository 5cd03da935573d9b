"""Operators whose results' order or size depends on the data."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, in_every_form
from tests.support.compiling import REFERENCE
from tests.support.models import random_array

TIED = random_array(3, 200, 2).round()


@in_every_form
def test_masks_select(form):
    calls = [
        call("NonZero", TIED),
        call("NonZero", TIED[:, :0]),
        call("NonZero", np.array(2.5, np.float32)),
        call("Compress", TIED, [False, True], axis=0),
        call("Compress", TIED, np.zeros(7, bool)),
    ]
    assert_calls_match(calls, form, oracle=REFERENCE)


@in_every_form
def test_top_k_puts_the_lower_index_first(form):
    calls = [
        call("TopK", TIED, [7], axis=1, outputs=2),
        call("TopK", TIED.astype(np.int64), [200], axis=1, largest=0, outputs=2),
        call("TopK", TIED.astype(np.float64), [0], outputs=2),
    ]
    assert_calls_match(calls, form)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64])
def test_top_k_finds_the_largest_at_each_place_of_a_row(dtype):
    x = 1 + np.eye(53, dtype=dtype) * dtype(9)
    places = np.int64([[at, 0 if at else 1] for at in range(53)])
    expected = [np.take_along_axis(x, places, 1), places]
    assert_calls_match([call("TopK", x, [2], outputs=2)], "dynamic", expected=expected)


def test_nan_sorts_last_and_zeros_are_equal():
    x = np.array([0.0, np.nan, -np.inf, -0.0, np.inf, -np.nan], np.float32)
    order = np.array([1, 5, 4, 0, 3])
    expected = [x[order], order, *np.unique(x, return_index=True, return_inverse=True, return_counts=True)]
    assert_calls_match([call("TopK", x, [5], outputs=2), call("Unique", x, outputs=4)], "static", expected=expected)


def test_unique_groups_rows_and_strings():
    calls = [
        call("Unique", TIED[0], axis=0, sorted=0, outputs=4),
        call("Unique", np.array(["b", "", "ab", "b", "a", ""], object), outputs=4),
        call("Unique", TIED[:0], outputs=4),
    ]
    assert_calls_match(calls, "dynamic", oracle=REFERENCE)


@in_every_form
def test_suppression_handles_batches_and_classes(form):
    boxes, scores = random_array(2, 150, 4), random_array(2, 3, 150).round(1)
    calls = [
        call("NonMaxSuppression", boxes, scores, [2**63 - 1], [0.3], [-0.5]),
        call("NonMaxSuppression", abs(boxes), scores, [11], [0.1], center_point_box=1),
        call("NonMaxSuppression", boxes, scores),
    ]
    assert_calls_match(calls, form)


def test_selecting_more_than_there_is_fails():
    for entry, phrase in [
        (call("TopK", TIED, [3], outputs=2), "k is 3"),
        (call("Compress", TIED, [False, False, True], axis=2), "out of range"),
    ]:
        assert_refused(entry, phrase)
        assert_run_fails(entry, phrase)


def test_unique_sorts_any_length():
    calls = [call("Unique", random_array(length, dtype=np.int8), outputs=4) for length in (1, 2, 3, 64, 65, 1000)]
    assert_calls_match(calls, "dynamic")
