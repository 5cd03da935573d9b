"""Activations."""

from __future__ import annotations

from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, exp, maximum, minimum


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return minimum(maximum(x, min), max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else maximum(x, low.scalar())
    return x if high is None else minimum(x, high.scalar())


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = exp(x - x.max(axis, keepdims=True))
    return shifted * (1 / shifted.sum(axis, keepdims=True))


@operator("Softmax")
def softmax_of_flattened(x: Tensor, *, axis: int) -> Tensor:
    axes = range(x.axis(axis), x.rank)
    shifted = exp(x - x.max(axes, keepdims=True))
    return shifted * (1 / shifted.sum(axes, keepdims=True))
