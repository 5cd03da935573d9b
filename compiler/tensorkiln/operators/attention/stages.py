"""The stages of attention, from which every attention operator is put together.

Queries, keys and values are (batch, heads, positions, size), and scores are (batch, heads, queries, keys).
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, arange, concat, exp, matmul, maximum, require, sqrt, tanh, where

# From this many queries on, storing all the scores costs more than packing the shared keys for each head.
_LONG_HEAD = 256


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
    return concat([past_key, key], 2), concat([past_value, value], 2)


def _grouped_product(rows: Tensor, shared: Tensor) -> Tensor:
    """Short heads of `rows` that share a head of `shared` become one tall matrix, so that it is read only once.

    Long ones stay apart, which lets their scores be computed a tile at a time.
    """
    (batch, heads, length, depth), groups = rows.shape, shared.shape[1]
    divides = dims.less(0, groups) * dims.equal(dims.mod(heads, groups), 0)
    require(divides, "the ", heads, " query heads cannot share ", groups, " key heads equally")
    if isinstance(heads, int) and isinstance(groups, int) and heads and dims.at_most(_LONG_HEAD, length) == 1:
        repeated = shared.at(
            (shared.shape[0], heads, *shared.shape[2:]), lambda at: (at[0], at[1] // (heads // groups), *at[2:])
        )
        return matmul(rows, repeated)
    tall = rows.reshape((batch, groups, heads // groups * length, depth))
    return matmul(tall, shared).reshape((batch, heads, length, shared.shape[3]))


def default_scale(query: Tensor) -> Tensor:
    return 1 / sqrt(query.like(query.shape[-1]))


def score(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    check_rank(query, 4, "the query")
    check_rank(key, 4, "the key")
    key = key.conform((query.shape[0], *key.shape[1:3], query.shape[3]), "the key")
    return _grouped_product(query, key.move_axis(3, 2)) * (default_scale(query) if scale is None else scale)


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
    least = float(np.finfo(scores.dtype.numpy).min) if sink is None else sink
    peak = maximum(scores.reduce("peak", 3, keepdims=True), least)
    weights = exp(scores - peak)
    total = weights.sum(3, keepdims=True)
    # The largest score weighs 1, so only a row that is all hidden has a smaller total.
    return weights * (1 / (maximum(total, 1) if sink is None else total + exp(sink - peak)))


def mix(weights: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The weighted sums of the values, of which there must be one for each key."""
    check_rank(value, 4, "the value")
    value = value.conform((weights.shape[0], key.shape[1], weights.shape[3], value.shape[3]), "the value")
    return _grouped_product(weights, value)
