"""Gathers and scatters."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.maths import indexing
from tensorkiln.maths.checks import check_choice, check_rank, require_between
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, arange, replace_at, require, scatter, where

operator("Gather", widens=False)(indexing.gather)
operator("GatherElements", since=11, widens=False)(indexing.gather_elements)
operator("GatherND", since=11, widens=False)(indexing.gather_slices)
operator("Scatter", since=9, widens=False)(indexing.scatter_elements)
operator("ScatterElements", since=11, widens=False)(indexing.scatter_elements)
operator("ScatterND", since=11, widens=False)(indexing.scatter_slices)


@operator("TensorScatter", since=24, widens=False)
def tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    if (axis := cache.axis(axis)) == 0:
        raise InvalidError("bad-attribute", "axis cannot be 0, which is the batch")
    check_rank(update, cache.rank, "the update")
    room, length = cache.shape[axis], update.shape[axis]
    update = update.conform(replace_at(cache.shape, axis, length), "the update")
    require(dims.at_most(length, room), "an update of length ", length, " does not fit in a cache of ", room)
    if starts is None:
        return scatter(cache, update, lambda index: index)
    starts = starts.conform(cache.shape[:1], "write_indices").reshape((cache.shape[0], *(1,) * (cache.rank - 1)))
    steps = arange(length, axis=axis, rank=cache.rank)
    if mode == "circular":
        rows = (starts.apply("rem", room) + room + steps).apply("rem", room)
    else:
        require_between(starts, room - length, "the write index ")
        rows = starts + steps
    return scatter(cache, update, lambda index: replace_at(index, axis, rows))


@operator("ReverseSequence", since=10, widens=False)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    check_rank(x, 2, or_more=True)
    check_choice("(batch_axis, time_axis)", (batch_axis, time_axis), ((0, 1), (1, 0)))
    lengths = lengths.conform([x.shape[batch_axis]], "sequence_lens")
    require_between(lengths, x.shape[time_axis], "the length ")
    lengths = lengths.reshape(replace_at((1,) * x.rank, batch_axis, lengths.count))
    time = arange(x.shape[time_axis], axis=time_axis, rank=x.rank)
    source = where(time < lengths, lengths - 1 - time, time)
    return x.at(x.shape, lambda index: replace_at(index, time_axis, source))
