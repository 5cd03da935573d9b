"""Operators that read a tensor's shape, or change it and keep the elements in order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.operators.arguments import (
    by_axis,
    comes_from_data,
    declared_shape,
    is_given,
    look_up,
    read_axes,
    requested_shape,
    vector_of,
)
from tensorkiln.operators.branches import RanksDifferError, assumed
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, broadcast_shapes, constant, require


@operator("Identity", widens=False)
def identity(x: object) -> object:
    return x


@operator("Shape", widens=False)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@operator("Size", widens=False)
def size_of(x: Tensor) -> Tensor:
    return constant(x.count, INT64)


def read_sizes(shape: Tensor, node: Node) -> Shape:
    """The sizes of the node's result. If not even their number is known, it is that of the declared result."""
    declared = None if isinstance(shape.count, int) else declared_shape(node)
    return (shape if declared is None else vector_of(shape, len(declared), "the shape")).dims()


@operator("Reshape", since=5, widens=False)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0, node: Node) -> Tensor:
    """A size computed from dynamic sizes that turns out to be 0 means 0, even without `allowzero`. Beside a -1, where
    that would change the result, it is an error.
    """
    given = read_sizes(shape, node)
    sizes = list(given)
    for axis, size in enumerate(given[: 0 if allowzero else x.rank]):
        # Allowing for the copy would make every size of an exported transformer a case distinction.
        if isinstance(size, int) or comes_from_data(size) or not dims.never_negative(size):
            sizes[axis] = dims.choose(dims.equal(size, 0), x.shape[axis], size)
        elif -1 in given and size != x.shape[axis]:
            is_clear = dims.either(dims.less(0, size), dims.equal(x.shape[axis], 0))
            require(is_clear, "the shape ", given, " is ambiguous for an empty tensor of shape ", x.shape)
    is_open = [dims.equal(size, -1) for size in given]
    require(dims.at_most(sum(is_open), 1), "the shape ", given, " has more than one -1")
    stated = requested_shape([dims.choose(flag, 1, size) for flag, size in zip(is_open, sizes, strict=True)])
    rest = dims.floordiv(x.count, dims.product(stated))
    sizes = [dims.choose(flag, rest, size) for flag, size in zip(is_open, stated, strict=True)]
    require(dims.equal(x.count, dims.product(sizes)), "a tensor of shape ", x.shape, " cannot become ", given)
    return x.reshape(sizes)


@operator("Flatten", widens=False)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Expand", since=8, widens=False)
def expand(x: Tensor, shape: Tensor, *, node: Node) -> Tensor:
    return x.broadcast_to(broadcast_shapes(x.shape, requested_shape(read_sizes(shape, node))))


def _places_of_kept(is_left_out: Sequence[Dim]) -> list[Dim]:
    """For each axis, its number among those that are kept, or -1."""
    passed = accumulate(is_left_out, initial=0)
    return [dims.choose(flag, -1, axis - next(passed)) for axis, flag in enumerate(is_left_out)]


def _marks(axes: Sequence[Dim], rank: int) -> list[Dim]:
    return by_axis(read_axes(axes, rank), [1] * len(axes), [0] * rank)


@operator("Unsqueeze", widens=False)
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[Dim]) -> Tensor:
    places = _places_of_kept(_marks(axes, x.rank + len(axes)))
    return x.reshape([look_up(place, range(x.rank), x.shape, 1) for place in places])


@operator("Unsqueeze", since=13, widens=False)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return unsqueeze_by_attribute(x, axes=axes.dims())


@operator("Squeeze", widens=False)
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[Dim] = (), node: Node) -> Tensor:
    if not axes:
        return _squeeze_all(x, node)
    marks = _marks(axes, x.rank)
    for axis, (flag, size) in enumerate(zip(marks, x.shape, strict=True)):
        require(dims.either(1 - flag, dims.equal(size, 1)), f"axis {axis} of ", x.shape, " does not have size 1")
    return drop_axes(x, marks, x.rank - len(axes))


@operator("Squeeze", since=13, widens=False)
def squeeze(x: Tensor, axes: Tensor | None = None, *, node: Node) -> Tensor:
    """Without `axes`, what follows is compiled for each rank that dynamic sizes allow.

    In MLIR text the declared type decides which axes go.
    """
    return squeeze_by_attribute(x, axes=axes.dims() if is_given(axes) else (), node=node)


def drop_axes(x: Tensor, marks: Sequence[Dim], rank: int) -> Tensor:
    """Without the axes whose mark is 1. They have size 1, and leave `rank` others."""
    return x.reshape(by_axis(_places_of_kept(marks), x.shape, [1] * rank))


def _squeeze_all(x: Tensor, node: Node) -> Tensor:
    marks, kept = [dims.equal(size, 1) for size in x.shape], [size for size in x.shape if size != 1]
    declared = declared_shape(node)
    # The declared rank comes first, as the one to keep if there are too many.
    ranks = sorted(range(len(kept), marks.count(0) - 1, -1), key=lambda rank: declared is None or rank != len(declared))
    if node.is_mlir:
        rank = ranks[0]
        if declared is None or not len(declared) == rank == len(kept):
            message = f" does not leave the rank {rank} that the model was compiled for: give Squeeze its axes"
            require(dims.equal(sum(marks), x.rank - rank), "squeezing ", x.shape, message)
    else:
        rank = next((rank for rank in ranks[:-1] if _leaves(x.rank - sum(marks), rank)), ranks[-1])
    if rank == marks.count(0):
        return x.reshape([size for size, mark in zip(x.shape, marks, strict=True) if mark == 0])
    return x.reshape(kept) if rank == len(kept) else drop_axes(x, marks, rank)


def _leaves(left: Dim, rank: int) -> bool:
    if (truth := assumed(holds := dims.equal(left, rank))) is None:
        raise RanksDifferError(holds, is_usual=True)
    return truth
