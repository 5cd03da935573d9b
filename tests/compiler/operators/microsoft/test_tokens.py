"""Hashes, searches and early models over sequences of tokens."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle
from tests.support.contributed import check, contributed, floats, ints
from tests.support.models import random_array


def tokens(*shape, below=4, seed=0):
    return random_array(*shape, dtype=np.int64, seed=seed) % below


@pytest.mark.parametrize(
    "x", [ints([[3, -7]]), np.float64([0.5, 3]), np.array(["", "a", "four", "naïve words"], object)]
)
def test_values_are_hashed(x):
    check("MurmurHash3", x, seed=42, positive=int(x.dtype != object))


@pytest.mark.parametrize("size", [1, 3, 20])
def test_repeats_are_blocked(size):
    check("NGramRepeatBlock", tokens(4, 15, below=3), random_array(4, 5), ngram_size=size)


def test_a_prediction_is_kept_up_to_its_bifurcation():
    def case(seed):
        source, start = tokens(9, seed=seed), seed % 5
        predicted = np.append(source[start:], 1)
        predicted[seed % 4] += seed % 2
        return [source, tokens(2, seed=seed), np.array([start]), predicted]

    cases = list(map(case, range(40)))
    assert_matches_oracle(contributed("BifurcationDetector", *cases[0], outputs=2, dynamic=True)[0], *cases)
    check("BifurcationDetector", *cases[3][:3], outputs=2, min_ngram_size=2)


@pytest.mark.parametrize("has_end", [False, True])
def test_ngrams_are_hashed(has_end):
    tables = np.array([2**61 + 1, 77, -5]), np.array([101, 103, 107, 109])
    extras = np.array([0, 200, 400, 600]), np.int64(3) if has_end else None
    options = {"max_ngram_size": 3, "n_head_per_ngram": 2, "pad_id": 9, "reset_on_eos": 1}
    segments = ints([0, 0, 1, 1, 1, 2, 2])
    check(
        "NGramHashMapping", tokens(2, 7), *tables, tokens(2, 2), *extras, np.stack([segments] * 2), outputs=2, **options
    )
    past = (tokens(3, 2), ints([[5, 0], [1, 1], [0, 2]])) if has_end else (None, None)
    operands = tokens(7), *tables, ints([0, 4, 5, 7]), past[0], *extras, segments, past[1], ints([3, 2, 0])
    check("VarlenNGramHashMapping", *operands, outputs=4, state_update_capacity=2, **options)


def test_words_are_aligned_with_frames():
    check("UnfoldTensor", random_array(2, 9, 3), dim=1, size=4, step=2)
    check("DynamicTimeWarping", random_array(1, 6, 11))
    check("DynamicTimeWarping", np.round(random_array(7, 5)))


def test_words_are_embedded_by_their_letters():
    letters = ints([[1, 2, 3, 4, 1], [4, 0, 0, 0, 0], [0, 0, 0, 0, 0], [2, 2, 1, 0, 0]])
    check("WordConvEmbedding", letters, *floats((6, 1, 2, 3), (6,), (5, 3)))


@pytest.mark.parametrize("has_layer", [False, True])
def test_an_lstm_attends_to_a_memory(has_layer):
    x, w, r, bias, h, c, gaps = floats(
        (4, 2, 3), (2, 20, 5 if has_layer else 9), (2, 20, 5), (2, 40), (2, 2, 5), (2, 2, 5), (2, 15)
    )
    *attention, layer = floats((2, 5, 4), (2, 6, 4), (2, 4), (2, 3, 6), (2, 11, 2) if has_layer else None)
    operands = x, w, r, bias, ints([4, 2]), h, c, gaps, *attention, ints([2, 3]), layer
    check("AttnLSTM", *operands, hidden_size=5, direction="bidirectional", outputs=3, output_types=[1] * 3)
