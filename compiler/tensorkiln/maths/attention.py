"""The stages of attention, from which every attention operator is put together.

Queries, keys and values are (batch, heads, positions, size), and scores are (batch, heads, queries, keys).
"""

from __future__ import annotations

import math

from tensorkiln.composites import append, attend, grouped_product, softmax
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, arange, require, sqrt, tanh, where


def split_heads(x: Tensor, heads: Dim | None, what: str) -> Tensor:
    """From (batch, positions, heads * size)."""
    check_rank(x, 3, what)
    if heads is None or dims.less(heads, 1) == 1:
        raise InvalidError("bad-attribute", f"{what} has rank 3, and so needs a positive number of heads")
    batch, length, width = x.shape
    require(dims.equal(width % heads, 0), f"{what} is ", width, " wide, which does not make ", heads, " equal heads")
    return x.reshape((batch, length, heads, width // heads)).move_axis(2, 1)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return x.move_axis(1, 2).reshape((batch, length, heads * size))


def extend_cache(
    past_key: Tensor | None, past_value: Tensor | None, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    if past_key is None and past_value is None:
        return key, value
    if past_key is None or past_value is None:
        raise InvalidError("wrong-count", "the past keys and the past values must be given together")
    for past in (past_key, past_value):
        check_rank(past, 4, "the cache")
    return append(past_key, key, 2), append(past_value, value, 2)


def default_scale(query: Tensor) -> Tensor:
    return 1 / sqrt(query.like(query.shape[-1]))


def score(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    check_rank(query, 4, "the query")
    check_rank(key, 4, "the key")
    key = key.conform((query.shape[0], *key.shape[1:3], query.shape[3]), "the key")
    heads, groups = query.shape[1], key.shape[1]
    divides = dims.less(0, groups) * dims.equal(dims.mod(heads, groups), 0)
    require(divides, "the ", heads, " query heads cannot share ", groups, " key heads equally")
    return grouped_product(query, key.move_axis(3, 2)) * (default_scale(query) if scale is None else scale)


def cap(scores: Tensor, limit: float) -> Tensor:
    return tanh(scores / limit) * limit if limit > 0 else scores


def key_positions(scores: Tensor) -> Tensor:
    return arange(scores.shape[3])


def keep_band(scores: Tensor, first: Tensor | Dim, behind: int, ahead: int) -> Tensor:
    """Hides the keys too far from each query, the first of which is at position `first`. A reach of -1 is endless."""
    distance = arange(scores.shape[2], axis=0, rank=2) + first - key_positions(scores)
    if behind >= 0:
        scores = hide(scores, distance <= behind)
    return hide(scores, distance >= -ahead) if ahead >= 0 else scores


def hide(scores: Tensor, is_seen: Tensor) -> Tensor:
    return where(is_seen.broadcast_to(scores.shape), scores, -math.inf)


def per_batch(vector: Tensor, batch: Dim, what: str) -> Tensor:
    """A number for each sequence, ready to broadcast against scores."""
    require(dims.equal(vector.count, batch), f"{what} must hold ", batch, " numbers, but has shape ", vector.shape)
    return vector.reshape((batch, 1, 1, 1))


def probabilities(scores: Tensor, sink: Tensor | None = None) -> Tensor:
    """Softmax over the keys, and zeros for a query that sees none. `sink` is the score of a key with no value."""
    return softmax(scores, [3], sink, rescues="hidden")


def mix(scores: Tensor, key: Tensor, value: Tensor, sink: Tensor | None = None) -> Tensor:
    """The sums of the values, weighted by the `probabilities`."""
    return attend(scores, _one_for_each(key, value, scores), sink, rescues="hidden")


def mix_by(weights: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The same for any weights."""
    return grouped_product(weights, _one_for_each(key, value, weights))


def _one_for_each(key: Tensor, value: Tensor, scores: Tensor) -> Tensor:
    check_rank(value, 4, "the value")
    return value.conform((scores.shape[0], key.shape[1], scores.shape[3], value.shape[3]), "the value")
