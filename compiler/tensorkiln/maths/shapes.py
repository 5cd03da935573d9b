"""Changes of shape that keep the elements in order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.maths.axes import by_axis, look_up, read_axes
from tensorkiln.maths.checks import requested_shape
from tensorkiln.primitives import Tensor, broadcast_shapes, require
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.namesakes import as_declared, is_mixed, matched_to


def reshape(x: Tensor, given: Shape, meant: Sequence[Dim] | None = None) -> Tensor:
    """One size may be -1, for all that is left. A front end that reads other sizes its own way says what is `meant`."""
    is_open = [dims.equal(size, -1) for size in given]
    require(dims.at_most(sum(is_open), 1), "the shape ", given, " has more than one -1")
    stated = requested_shape([dims.choose(flag, 1, size) for flag, size in zip(is_open, meant or given, strict=True)])
    stated = _in_own_terms(x, stated, -1 in given)
    rest = dims.floordiv(x.count, dims.product(stated))
    sizes = [dims.choose(flag, rest, size) for flag, size in zip(is_open, stated, strict=True)]
    require(dims.equal(x.count, dims.product(sizes)), "a tensor of shape ", x.shape, " cannot become ", given)
    return x.reshape(sizes)


def _in_own_terms(x: Tensor, stated: Shape, has_rest: bool) -> Shape:
    """An export reads the batch off whichever input it likes. Taken at its word, no division would cancel."""
    if not active_graph().namesakes or not is_mixed(x.value):
        return stated
    # A -1 that the names make 1 is there because they do not hold.
    if has_rest and as_declared(x.count) == as_declared(dims.product(stated)):
        return stated
    matched, pairs = matched_to(stated, x.shape)
    for asked, own in pairs.items():
        message = ("a tensor of shape ", x.shape, " is given a size of ", asked, ", whose name is that of its ", own)
        require(dims.equal(asked, own), *message)
    return matched


def expand(x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    """A size of 1 leaves its axis as it is."""
    return x.broadcast_to(broadcast_shapes(x.shape, requested_shape(sizes)))


def insert_axes(x: Tensor, *, axes: Sequence[Dim]) -> Tensor:
    places = _places_of_kept(_marks(axes, x.rank + len(axes)))
    return x.reshape([look_up(place, range(x.rank), x.shape, 1) for place in places])


def squeeze_axes(x: Tensor, axes: Sequence[Dim]) -> Tensor:
    marks = _marks(axes, x.rank)
    for axis, (flag, size) in enumerate(zip(marks, x.shape, strict=True)):
        require(dims.either(1 - flag, dims.equal(size, 1)), f"axis {axis} of ", x.shape, " does not have size 1")
    return drop_axes(x, marks, x.rank - len(axes))


def squeezed_ranks(x: Tensor) -> range:
    """The ranks that may be left without the axes of size 1, from the highest."""
    marks = [dims.equal(size, 1) for size in x.shape]
    return range(x.rank - x.shape.count(1), marks.count(0) - 1, -1)


def squeeze_to_rank(x: Tensor, rank: int) -> Tensor:
    """Without its axes of size 1, which must leave `rank`. For the highest rank, only those known to be 1 go."""
    marks, kept = [dims.equal(size, 1) for size in x.shape], [size for size in x.shape if size != 1]
    if rank == marks.count(0):
        return x.reshape([size for size, mark in zip(x.shape, marks, strict=True) if mark == 0])
    return x.reshape(kept) if rank == len(kept) else drop_axes(x, marks, rank)


def drop_axes(x: Tensor, marks: Sequence[Dim], rank: int) -> Tensor:
    """Without the axes whose mark is 1. They have size 1, and leave `rank` others."""
    return x.reshape(by_axis(_places_of_kept(marks), x.shape, [1] * rank))


def _places_of_kept(is_left_out: Sequence[Dim]) -> list[Dim]:
    """For each axis, its number among those that are kept, or -1."""
    passed = accumulate(is_left_out, initial=0)
    return [dims.choose(flag, -1, axis - next(passed)) for axis, flag in enumerate(is_left_out)]


def _marks(axes: Sequence[Dim], rank: int) -> list[Dim]:
    return by_axis(read_axes(axes, rank), [1] * len(axes), [0] * rank)
