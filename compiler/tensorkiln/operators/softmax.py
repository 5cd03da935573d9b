"""Activations over a whole axis. Before opset 13 that is every axis from `axis` on, taken as one."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln import composites
from tensorkiln.ir import dims
from tensorkiln.maths.softmax import hardmax, log_softmax
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return composites.softmax(x, [axis])


operator("LogSoftmax", since=13)(log_softmax)
operator("Hardmax", since=13, decides=True)(hardmax)


def _over_trailing_axes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = x.axis(axis)
        return function(x.reshape((*x.shape[:axis], dims.product(x.shape[axis:]))), axis=axis).reshape(x.shape)

    return flattened


operator("Softmax")(_over_trailing_axes(softmax))
operator("LogSoftmax")(_over_trailing_axes(log_softmax))
operator("Hardmax", decides=True)(_over_trailing_axes(hardmax))
