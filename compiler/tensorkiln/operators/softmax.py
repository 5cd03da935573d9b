"""Activations over a whole axis. Before opset 13 that is every axis from `axis` on, taken as one."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.ir import dims
from tensorkiln.maths.reductions import position_of
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, arange, exp, where


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = exp(x - x.max(axis, keepdims=True))
    return weights * (1 / weights.sum(axis, keepdims=True))


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    # The peak adds exactly 1 to the sum. Leaving it out keeps the digits of a probability near 1.
    is_peak = shifted.apply("loose").equal(0)
    ties = is_peak.cast(x.dtype).sum(axis, keepdims=True) - 1
    others = where(is_peak, 0, exp(shifted)).sum(axis, keepdims=True)
    return shifted - (others + ties).apply("loose").apply("log1p")


@operator("Hardmax", since=13, decides=True)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    positions = arange(x.shape[x.axis(axis)], axis=axis, rank=x.rank)
    return positions.equal(position_of("max", x, axis)).cast(x.dtype)


def _over_trailing_axes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = x.axis(axis)
        return function(x.reshape((*x.shape[:axis], dims.product(x.shape[axis:]))), axis=axis).reshape(x.shape)

    return flattened


operator("Softmax")(_over_trailing_axes(softmax))
operator("LogSoftmax")(_over_trailing_axes(log_softmax))
operator("Hardmax", decides=True)(_over_trailing_axes(hardmax))
