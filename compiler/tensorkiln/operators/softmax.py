"""Activations over a whole axis. Before opset 13 that is every axis from `axis` on, taken as one."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.ir import dims
from tensorkiln.ir.types import F16
from tensorkiln.operators.reductions import position_of
from tensorkiln.operators.registry import operator
from tensorkiln.operators.working_types import widen
from tensorkiln.primitives import Tensor, arange, exp, where

_LARGEST_F16 = 65504


@operator("Softmax", since=13, widens=False)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    """In float16 the exponentials and their sum are rounded as in ONNX's function body, unless the sum would overflow.

    The sum itself is taken in float.
    """

    def rounded(value: Tensor) -> Tensor:
        return widen(value.cast(F16)) if x.dtype is F16 else value

    weights = rounded(exp(widen(x) - widen(x).max(axis, keepdims=True)))
    total = weights.sum(axis, keepdims=True)
    total = where(total < _LARGEST_F16, rounded(total), total) if x.dtype is F16 else total
    return (weights * (1 / total)).cast(x.dtype)


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    # The peak adds exactly 1 to the sum. Leaving it out keeps the digits of a probability near 1.
    is_peak = shifted.equal(0)
    ties = is_peak.cast(x.dtype).sum(axis, keepdims=True) - 1
    others = where(is_peak, 0, exp(shifted)).sum(axis, keepdims=True)
    return shifted - (others + ties).apply("log1p")


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    positions = arange(x.shape[x.axis(axis)], axis=axis, rank=x.rank)
    return positions.equal(position_of("max", x, axis)).cast(x.dtype)


def _over_trailing_axes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = x.axis(axis)
        return function(x.reshape((*x.shape[:axis], dims.product(x.shape[axis:]))), axis=axis).reshape(x.shape)

    return flattened


operator("Softmax", widens=False)(_over_trailing_axes(softmax))
operator("LogSoftmax")(_over_trailing_axes(log_softmax))
operator("Hardmax")(_over_trailing_axes(hardmax))
