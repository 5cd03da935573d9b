"""Reductions, over axes that may arrive at run time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.types import INT32, INT64
from tensorkiln.maths.working_types import as_real
from tensorkiln.operators.arguments import declared_shape
from tensorkiln.operators.logic import is_nan
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.shapes import drop_axes
from tensorkiln.primitives import Tensor, arange, check_indices, exp, log, require, sqrt, where

# Reduces the given axes, and keeps them with size 1.
Reduction: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]


def _reduction(name: str) -> Callable[[Reduction], Reduction]:
    def register(compute: Reduction) -> Reduction:
        def reduce(
            x: Tensor,
            listed: Tensor | None = None,
            *,
            node: Node,
            keepdims: int,
            axes: Sequence[int] = (),
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            known = axes if listed is None else _constant_axes(listed)
            if known is not None:
                chosen = {x.axis(axis) for axis in known or (() if noop_with_empty_axes else range(x.rank))}
                reduced = compute(x, sorted(chosen)).cast(x.dtype)
                kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
                return reduced if keepdims else reduced.reshape(kept)
            assert listed is not None
            gone = _which_axes(listed, x.rank, none_means_all=not noop_with_empty_axes)
            reduced = _reduce_where(compute, x, gone).cast(x.dtype)
            return reduced if keepdims else _without_axes(reduced, gone, _rank_left(x, listed, node))

        reduce.__doc__ = compute.__doc__
        operator(name)(reduce)
        return compute

    return register


def _constant_axes(listed: Tensor) -> Sequence[int] | None:
    array = listed.array()
    return () if listed.count == 0 else None if array is None else array.ravel().tolist()


def _which_axes(listed: Tensor, rank: int, *, none_means_all: bool) -> Shape:
    """For each axis, the condition that it is reduced."""
    axes = check_indices(listed.reshape((listed.count, 1)), rank, "the listed axis")
    everything = dims.equal(listed.count, 0) * none_means_all
    return tuple(dims.either(is_listed, everything) for is_listed in axes.equal(arange(rank)).max(0).dims())


def _reduce_where(compute: Reduction, x: Tensor, gone: Shape) -> Tensor:
    """Each axis is seen as two, one kept and one reduced, of which the conditions give one its size and the other 1."""
    kept = [dims.choose(is_gone, 1, size) for is_gone, size in zip(gone, x.shape, strict=True)]
    reduced = [dims.choose(is_gone, size, 1) for is_gone, size in zip(gone, x.shape, strict=True)]
    doubled = x.at([*kept, *reduced], lambda at: [at[axis] + at[x.rank + axis] for axis in range(x.rank)])
    return compute(doubled, range(x.rank, 2 * x.rank)).reshape(doubled.shape[: x.rank])


def _rank_left(x: Tensor, listed: Tensor, node: Node) -> int:
    if isinstance(listed.count, int):
        return max(x.rank - listed.count, 0)
    if (declared := declared_shape(node)) is not None:
        return len(declared)
    message = "the number of axes, and so the result's rank, is not known until run time"
    raise UnsupportedError("dynamic-rank", message, help="declare the result's shape, or set keepdims")


def _without_axes(x: Tensor, gone: Shape, rank: int) -> Tensor:
    left = x.rank - sum(gone)
    require(dims.equal(left, rank), "the axes leave a rank of ", left, f", and must leave {rank}")
    return drop_axes(x, gone, rank)


@_reduction("ReduceSum")
def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(axes, keepdims=True)


@_reduction("ReduceProd")
def reduce_product(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("mul", axes, keepdims=True)


@_reduction("ReduceMax")
def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    """NaN wins."""
    return x.max(axes, keepdims=True)


@_reduction("ReduceMin")
def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    """NaN wins."""
    return x.min(axes, keepdims=True)


@_reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Integers are summed in 64 bits, and their mean rounds towards zero. The mean of no floats is NaN."""
    is_narrow = x.dtype.is_integer and x.dtype.bits < 64
    return (x.cast(INT64) if is_narrow else x).mean(axes, keepdims=True)


@_reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(abs(x), axes)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(x * x, axes)


@_reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sqrt(reduce_sum_square(as_real(x), axes))


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return log(reduce_sum(as_real(x), axes))


@_reduction("ReduceLogSumExp")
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


def _arg_extreme(extreme: str) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        """NaN wins, as in NumPy. An empty axis is an error, unless the result is empty too."""
        positions = position_of(extreme, x, axis, last=bool(select_last_index))
        has_answer = dims.either(dims.less(0, x.shape[axis]), dims.equal(positions.count, 0))
        require(has_answer, f"there is nothing to choose from along axis {axis} of ", x.shape)
        return positions if keepdims else positions.pick(axis, 0)

    return find


operator("ArgMax", decides=True)(_arg_extreme("max"))
operator("ArgMin", decides=True)(_arg_extreme("min"))
