"""Operators that change a tensor's shape and keep its elements in order."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, constant, normalise_axis, require


@operator("Identity", widens=False)
def identity(x: object) -> object:
    return x


@operator("Shape", widens=False)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@operator("Reshape", since=5, widens=False)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = list(shape.dims())
    for axis, size in enumerate(sizes):
        # A size computed from other sizes is 0 only for an empty tensor, where copying would change nothing useful.
        if not allowzero and axis < x.rank and (isinstance(size, int) or not dims.never_negative(size)):
            sizes[axis] = dims.choose(dims.equal(size, 0), x.shape[axis], size)
    open_axes = [dims.equal(size, -1) for size in sizes]
    require(dims.at_most(sum(open_axes), 1), "the shape ", shape.dims(), " has more than one -1")
    rest = dims.product(dims.choose(is_open, 1, size) for is_open, size in zip(open_axes, sizes, strict=True))
    return x.reshape(
        [dims.choose(is_open, x.count // rest, size) for is_open, size in zip(open_axes, sizes, strict=True)]
    )


@operator("Flatten", widens=False)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Unsqueeze", widens=False)
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    rank = x.rank + len(axes)
    added = {normalise_axis(axis, rank) for axis in axes}
    if len(added) != len(axes):
        raise InvalidError("axis-out-of-range", f"the axes {list(axes)} name one axis twice")
    sizes = iter(x.shape)
    shape: list[Dim] = [1 if axis in added else next(sizes) for axis in range(rank)]
    return x.reshape(shape)


@operator("Unsqueeze", since=13, widens=False)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return unsqueeze_by_attribute(x, axes=[axis for axis in axes.dims() if isinstance(axis, int)])
