"""Caches of keys and values: those that grow, and buffers of fixed size, which beams may share."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_rank, require_between
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    replace_at,
    require,
    scatter,
    where,
)


def _write_in_buffer(buffer: Tensor, new: Tensor, filled: Dim) -> Tensor:
    """A cache of fixed size, with `new` after the positions that are `filled`."""
    check_rank(buffer, 4, "the cache")
    buffer = buffer.conform(replace_at(new.shape, 2, buffer.shape[2]), "the cache")
    fits = dims.at_most(filled + new.shape[2], buffer.shape[2])
    require(fits, "a cache of ", buffer.shape[2], " positions has no room for ", new.shape[2], " after ", filled)
    return scatter(buffer, new, lambda index: replace_at(index, 2, filled + index[2]))


def _follow_beams(cache: Tensor, sources: Tensor, earlier: Dim) -> Tensor:
    """`sources` is (batch, beams, positions), and tells which beam's cache holds each of the `earlier` positions."""
    check_rank(sources, 3, "cache_indirection")
    (rows, _, length, _), (batch, beams, room) = cache.shape, sources.shape
    covers = dims.equal(batch * beams, rows) * dims.at_most(length, room)
    require(covers, "cache_indirection ", sources.shape, " does not cover the cache ", cache.shape)
    own = arange(beams, axis=1, rank=3)
    beam = where(arange(length) < earlier, sources.slice(2, 0, length).cast(INT64), own)
    require_between(beam, beams - 1, "the beam ")
    row = (beam + arange(batch, rank=3) * beams).reshape((rows, 1, length, 1))
    return cache.at(cache.shape, lambda index: (row, *index[1:]))


def remember(
    new: Sequence[Tensor], past: Sequence[Tensor | None], filled: Tensor | None, sources: Tensor | None = None
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The keys and the values to attend to, and their caches. These grow, unless `filled` says where to write."""
    (key, value), (past_key, past_value) = new, past
    if filled is None or past_key is None or past_value is None:
        grown = stages.extend_cache(past_key, past_value, key, value)
        return grown, grown
    earlier = as_size(filled.dim(), "past_sequence_length")
    present = [_write_in_buffer(past_key, key, earlier), _write_in_buffer(past_value, value, earlier)]
    seen = [cache.slice(2, 0, earlier + part.shape[2]) for cache, part in zip(present, new, strict=True)]
    # Beams part only once the prompt is read.
    followed = earlier * dims.equal(key.shape[2], 1)
    return seen if sources is None else [_follow_beams(cache, sources, followed) for cache in seen], present
