"""Convolutions and pools on (batch, height, width, channels), as ONNX Runtime leaves those of halves on ARM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorkiln.maths import pooling
from tensorkiln.operators.microsoft.epilogues import activate, fused_convolution
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.operators.pooling import average_pool, max_pool
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import Tensor

_internal = partial(contributed, domain="com.ms.internal.nhwc")


@contributed("NhwcFusedConv", "X:T W:T B?:T Z?:T -> Y:T", like=("Conv", 11))
@_internal("Conv", "X:T W:T B?:T -> Y:T", like=("Conv", 11))
def convolve_channels_last(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    operands = x.move_axis(-1, 1), weights, bias, None if addend is None else addend.move_axis(-1, 1)
    y = fused_convolution(*operands, activation=activation, activation_params=activation_params, **geometry)
    return y.move_axis(1, -1)


@contributed("NhwcMaxPool", "x:A -> y:A", like=("MaxPool", 12))
def max_pool_channels_last(x: Tensor, *, node: Node, **geometry: Any) -> Tensor:
    refuse(Indices=any(node.wanted[1:]))
    return max_pool(x.move_axis(-1, 1), node=node, **geometry)[0].move_axis(1, -1)


@_internal("MaxPool", "X:Any -> Y:Any Indices?:int64", like=("MaxPool", 12))
def max_pool_and_activate(
    x: Tensor, *, node: Node, activation: str = "", activation_params: Sequence[float] = (), **geometry: Any
) -> Tensor:
    """Without `Indices`."""
    return activate(max_pool_channels_last(x, node=node, **geometry), activation, activation_params)


@_internal("AveragePool", "X:T -> Y:T", like=("AveragePool", 19))
def average_pool_channels_last(
    x: Tensor, *, node: Node, activation: str = "", activation_params: Sequence[float] = (), **geometry: Any
) -> Tensor:
    y = average_pool(x.move_axis(-1, 1), node=node, **geometry).move_axis(1, -1)
    return activate(y, activation, activation_params)


@_internal("GlobalAveragePool", "X:T -> Y:T")
def global_average_pool_channels_last(x: Tensor) -> Tensor:
    return pooling.global_average_pool(x.move_axis(-1, 1)).move_axis(1, -1)


@_internal("GlobalMaxPool", "X:T -> Y:T")
def global_max_pool_channels_last(x: Tensor) -> Tensor:
    return pooling.global_max_pool(x.move_axis(-1, 1)).move_axis(1, -1)
