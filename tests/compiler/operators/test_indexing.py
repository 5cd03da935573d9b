"""Gathers, scatters and packed codes."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, in_every_form
from tests.support.compiling import REFERENCE
from tests.support.models import random_array

X = random_array(3, 4, 19)
FLAGS = random_array(5, dtype=bool)


@in_every_form
def test_gathers_count_negative_indices_from_the_end(form):
    calls = [
        call("Gather", X, -1, axis=1),
        call("Gather", X, np.zeros((2, 0), np.int32), axis=2),
        call("GatherElements", X, random_array(2, 4, 30, dtype=np.int64) % 38 - 19, axis=2),
        call("GatherND", X, [[[-1], [0]], [[1], [2]], [[3], [-4]]], batch_dims=1),
        call("ReverseSequence", X, [4, 1, 3], batch_axis=0, time_axis=1),
    ]
    assert_calls_match(calls, form)


@in_every_form
def test_scatters_combine_repeated_places(form):
    halves = X.astype(np.float16)
    calls = [
        call("ScatterND", X, np.array([[1, -1], [1, 3], [0, 0]]), random_array(3, 19), reduction="add"),
        call("ScatterND", halves, [[2], [2]], halves[:2], reduction="max"),
        call("ScatterElements", FLAGS, [0, 0, 4], np.array([True, False, True]), reduction="add"),
        call("ScatterElements", np.full(3, 2**63 - 1), [0, 0, 1], np.array([2**63 - 2, 5, -(2**63)]), reduction="mean"),
        call("TensorScatter", X, random_array(3, 2, 19), [3, 0, 9], mode="circular"),
    ]
    assert_calls_match(calls, form, opset=29, oracle=REFERENCE)


@pytest.mark.parametrize("form", ["static", "run-time"])
def test_codes_pack_across_words(form):
    codes, words = random_array(2, 41, dtype=np.uint8), random_array(2, 13, dtype=np.uint8)
    calls = [
        call("Pack", codes % 8, bits=3, output_type=12),
        call("Pack", codes.T % 3, radix=3, group_size=39, axis=0),
        call("Unpack", words, 20, bits=5),
        call("Unpack", words, 14, radix=128, group_size=7),
    ]
    assert_calls_match(calls, form, opset=29, oracle=REFERENCE)


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (call("Gather", X, [0, 3]), "index 3 is out of range"),
        (call("GatherND", X, [[0, -5]]), "index -5 is out of range"),
        (call("GatherElements", X[0], [[0]] * 5, axis=1), "reach outside"),
        (call("ScatterND", X, [[0]], X), "updates must have shape"),
        (call("TensorScatter", X, X[:, :2], [0, 3, 0]), "write index 3"),
        (call("ReverseSequence", X, [1, 1, 4, 1]), "length 4"),
    ],
)
def test_places_outside_the_data_are_errors(entry, phrase):
    assert_refused(entry, phrase, opset=24)
    assert_run_fails(entry, phrase, opset=24)
