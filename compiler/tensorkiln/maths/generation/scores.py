"""Rules that change the scores of the next token, (rows, vocabulary), by the `tokens` so far, (rows, length)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorkiln.composites import softmax
from tensorkiln.ir import dims
from tensorkiln.ir.types import BOOL, F64, INT64
from tensorkiln.maths.draws import uniform
from tensorkiln.maths.indexing import gather_elements
from tensorkiln.maths.reductions import position_of
from tensorkiln.maths.scans import cumulative
from tensorkiln.maths.selection.sorting import top_k
from tensorkiln.primitives import Tensor, arange, exp, full, log, scatter, where

FORBIDDEN = float(np.finfo(np.float32).min)
# How many steps into the audio Whisper's first timestamp may lie.
_LATEST_START = 50


def _marked(scores: Tensor, tokens: Tensor) -> Tensor:
    """Which words are among a row's tokens. Any outside the vocabulary mark none."""
    return scatter(full(scores.shape, False, BOOL), full(tokens.shape, True, BOOL), lambda at: (at[0], tokens))


def penalise_repeats(scores: Tensor, tokens: Tensor, penalty: Tensor) -> Tensor:
    return where(_marked(scores, tokens), where(scores < 0, scores * penalty, scores / penalty), scores)


def would_repeat(scores: Tensor, tokens: Tensor, size: int) -> Tensor:
    """Which words would end a run of `size` tokens that has occurred before."""
    rows, length = tokens.shape
    places = dims.maximum(length - size + 1, 0)
    earlier = tokens.at((rows, places, size), lambda at: (at[0], at[1] + at[2]))
    latest = tokens.at((rows, places, size - 1), lambda at: (at[0], places + at[2]))
    matches = earlier.slice(2, 0, size - 1).equal(latest).min(2)
    return _marked(scores, where(matches, earlier.pick(2, size - 1), -1))


class TimestampTokens(NamedTuple):
    """Whisper's vocabulary is text, the `end` of text, special tokens, and timestamps from the `first`."""

    end: int
    first: int
    never: Sequence[int]
    only_in_prompt: Sequence[int]


def pair_timestamps(scores: Tensor, tokens: Tensor, known: TimestampTokens) -> Tensor:
    """Timestamps come in pairs and never fall. One comes next if together they are likelier than any other word."""
    length, word, tokens = tokens.shape[1], arange(scores.shape[1]), tokens.cast(INT64)
    is_stamp, was_stamp, place = word >= known.first, tokens >= known.first, arange(length)
    has_begun = where(was_stamp, place, length).min(1, keepdims=True) < length - 1
    last, before = ((was_stamp & place.equal(length - back)).max(1, keepdims=True) for back in (1, 2))
    is_open = last & has_begun & ~before
    latest = gather_elements(tokens, where(was_stamp, place, 0).max(1, keepdims=True), axis=1)
    least = where(was_stamp.max(1, keepdims=True), where(is_open, latest, latest + 1), 0)

    def is_among(listed: Sequence[int]) -> Tensor:
        return reduce(Tensor.__or__, map(word.equal, listed))

    barred = is_among(known.never) | (has_begun & is_among(known.only_in_prompt))
    barred |= (last & ~is_open & is_stamp) | (is_open & (word < known.end)) | (is_stamp & (word < least))
    scores = where(barred | (~has_begun & (word > known.first + _LATEST_START)), FORBIDDEN, scores)
    stamps, others = where(is_stamp, scores, FORBIDDEN), where(is_stamp, FORBIDDEN, scores)
    peak = stamps.max(1, keepdims=True)
    together = peak + log(exp(stamps - peak).sum(1, keepdims=True))
    return where(~is_stamp & (together > others.max(1, keepdims=True)), FORBIDDEN, scores)


def keep_nucleus(scores: Tensor, share: float, at_least: int, otherwise: float) -> Tensor:
    """The fewest words whose probabilities reach `share` keep their scores."""
    ranked, words = top_k(scores, axis=1, k=scores.shape[1])
    likelier = cumulative("add", softmax(ranked, [1]), 1, exclusive=True)
    is_kept = (likelier < share) | (arange(scores.shape[1]) < max(at_least, 1))
    return where(_marked(scores, where(is_kept, words, -1)), scores, otherwise)


def draw(scores: Tensor, key: Tensor) -> Tensor:
    """A word for each row, by its probability: the best, once Gumbel's noise is added."""
    noise = -log(-log(uniform(key, scores.shape, F64)))
    return position_of("max", scores.cast(F64) + noise, 1)
