"""Reductions, over axes that may arrive at run time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.types import INT32, INT64
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.maths.shapes import drop_axes
from tensorkiln.maths.working_types import as_real
from tensorkiln.primitives import Tensor, arange, check_indices, exp, log, require, sqrt, where

# Reduces the given axes, and keeps them with size 1.
Reduction: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]


def reduce_axes(compute: Reduction, x: Tensor, axes: Iterable[int], *, keepdims: bool) -> Tensor:
    chosen = {x.axis(axis) for axis in axes}
    reduced = compute(x, sorted(chosen)).cast(x.dtype)
    return reduced if keepdims else reduced.reshape([size for axis, size in enumerate(x.shape) if axis not in chosen])


def reduce_marked(compute: Reduction, x: Tensor, gone: Shape, rank: int | None = None) -> Tensor:
    """`gone` has the condition that each axis is reduced. Those stay with size 1, unless the `rank` left is given."""
    # Each axis is seen as two, one kept and one reduced, of which the conditions give one its size and the other 1.
    kept = [dims.choose(is_gone, 1, size) for is_gone, size in zip(gone, x.shape, strict=True)]
    reduced = [dims.choose(is_gone, size, 1) for is_gone, size in zip(gone, x.shape, strict=True)]
    doubled = x.at([*kept, *reduced], lambda at: [at[axis] + at[x.rank + axis] for axis in range(x.rank)])
    y = compute(doubled, range(x.rank, 2 * x.rank)).reshape(doubled.shape[: x.rank]).cast(x.dtype)
    if rank is None:
        return y
    left = x.rank - sum(gone)
    require(dims.equal(left, rank), "the axes leave a rank of ", left, f", and must leave {rank}")
    return drop_axes(y, gone, rank)


def mark_axes(listed: Tensor, rank: int, *, none_means_all: bool) -> Shape:
    """For each axis, the condition that it is reduced."""
    axes = check_indices(listed.reshape((listed.count, 1)), rank, "the listed axis")
    everything = dims.equal(listed.count, 0) * none_means_all
    return tuple(dims.either(is_listed, everything) for is_listed in axes.equal(arange(rank)).max(0).dims())


def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(axes, keepdims=True)


def reduce_product(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("mul", axes, keepdims=True)


def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    """NaN wins."""
    return x.max(axes, keepdims=True)


def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    """NaN wins."""
    return x.min(axes, keepdims=True)


def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Integers are summed in 64 bits, and their mean rounds towards zero. The mean of no floats is NaN."""
    is_narrow = x.dtype.is_integer and x.dtype.bits < 64
    return (x.cast(INT64) if is_narrow else x).mean(axes, keepdims=True)


def reduce_l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(abs(x), axes)


def reduce_sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(x * x, axes)


def reduce_l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sqrt(reduce_sum_square(as_real(x), axes))


def reduce_log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return log(reduce_sum(as_real(x), axes))


def reduce_log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce_max(as_real(x), axes)
    shift = where(abs(peak) < math.inf, peak, 0)
    return reduce_log_sum(exp(as_real(x) - shift), axes) + shift


def position_of(extreme: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """Where the "max" or the "min" is along an axis, which stays with size 1."""
    size = x.shape[x.axis(axis)]
    # Written ahead of the reduction, the test for NaN joins its kernel.
    is_best = is_nan(x) | x.equal(x.reduce(extreme, axis, keepdims=True))
    # Narrower positions fill more lanes.
    positions = arange(size, axis=axis, rank=x.rank).cast(INT32 if dims.less(size, 2**31) == 1 else INT64)
    candidates = where(is_best, positions, 0 if last else size)
    return candidates.reduce("max" if last else "min", axis, keepdims=True).cast(INT64)


def arg_extreme(extreme: str, x: Tensor, axis: int, *, keepdims: bool, last: bool = False) -> Tensor:
    """As `position_of`, where there must be an element to choose."""
    positions = position_of(extreme, x, axis, last=last)
    has_answer = dims.either(dims.less(0, x.shape[axis]), dims.equal(positions.count, 0))
    require(has_answer, f"there is nothing to choose from along axis {axis} of ", x.shape)
    return positions if keepdims else positions.pick(axis, 0)
