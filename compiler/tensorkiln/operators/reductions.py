"""Reductions and running sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.maths import reductions
from tensorkiln.maths.scans import cumulative, log_cumulative_sum_exp
from tensorkiln.operators.arguments import declared_shape
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor


def _reduction(compute: reductions.Reduction) -> Callable[..., Tensor]:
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
            chosen = known or (() if noop_with_empty_axes else range(x.rank))
            return reductions.reduce_axes(compute, x, chosen, keepdims=bool(keepdims))
        assert listed is not None
        gone = reductions.mark_axes(listed, x.rank, none_means_all=not noop_with_empty_axes)
        return reductions.reduce_marked(compute, x, gone, None if keepdims else _rank_left(x, listed, node))

    reduce.__doc__ = compute.__doc__
    return reduce


def _constant_axes(listed: Tensor) -> Sequence[int] | None:
    array = listed.array()
    return () if listed.count == 0 else None if array is None else array.ravel().tolist()


def _rank_left(x: Tensor, listed: Tensor, node: Node) -> int:
    if isinstance(listed.count, int):
        return max(x.rank - listed.count, 0)
    if (declared := declared_shape(node)) is not None:
        return len(declared)
    message = "the number of axes, and so the result's rank, is not known until run time"
    raise UnsupportedError("dynamic-rank", message, help="declare the result's shape, or set keepdims")


def _arg_extreme(extreme: str) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        """NaN wins, as in NumPy. An empty axis is an error, unless the result is empty too."""
        return reductions.arg_extreme(extreme, x, axis, keepdims=bool(keepdims), last=bool(select_last_index))

    return find


operator("ReduceSum")(_reduction(reductions.reduce_sum))
operator("ReduceProd")(_reduction(reductions.reduce_product))
operator("ReduceMax")(_reduction(reductions.reduce_max))
operator("ReduceMin")(_reduction(reductions.reduce_min))
operator("ReduceMean")(_reduction(reductions.reduce_mean))
operator("ReduceL1")(_reduction(reductions.reduce_l1))
operator("ReduceSumSquare")(_reduction(reductions.reduce_sum_square))
operator("ReduceL2")(_reduction(reductions.reduce_l2))
operator("ReduceLogSum")(_reduction(reductions.reduce_log_sum))
operator("ReduceLogSumExp")(_reduction(reductions.reduce_log_sum_exp))
operator("ArgMax", decides=True)(_arg_extreme("max"))
operator("ArgMin", decides=True)(_arg_extreme("min"))
operator("LogCumSumExp")(log_cumulative_sum_exp)


@operator("CumSum")
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return cumulative("add", x, axis.dim(), exclusive=bool(exclusive), reverse=bool(reverse))


@operator("CumProd")
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return cumulative("mul", x, axis.dim(), exclusive=bool(exclusive), reverse=bool(reverse))
