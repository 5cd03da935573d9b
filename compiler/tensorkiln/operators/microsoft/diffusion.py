"""What ONNX Runtime's optimiser fuses in diffusion models, whose images it turns channels-last."""

from __future__ import annotations

from typing import Any

from tensorkiln.composites import standardise
from tensorkiln.ir import dims
from tensorkiln.maths.activations import gelu, swish
from tensorkiln.maths.checks import check_choice, check_rank
from tensorkiln.maths.convolution import per_channel
from tensorkiln.maths.recurrent import equal_parts
from tensorkiln.operators.convolution import convolve
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor, require


@contributed("GroupNorm", "X:T gamma:V beta:V -> Y:T")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    check_choice("activation", activation, (0, 1))
    check_rank(x, 3, or_more=True)
    axis = x.rank - 1 if channels_last else 1
    channels = x.shape[axis]
    divides = dims.equal(channels % groups, 0) if groups > 0 else 0
    require(divides, "the ", channels, f" channels do not make {groups} equal groups")
    grouped = x.reshape((*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :]))
    y = standardise(grouped, set(range(1, grouped.rank)) - {axis}, epsilon).reshape(x.shape)
    gamma, beta = (each.conform((channels,), "gamma and beta").cast(x.dtype) for each in (gamma, beta))
    y = y * gamma + beta if channels_last else y * per_channel(gamma, y) + per_channel(beta, y)
    return swish(y) if activation else y


@contributed("SkipGroupNorm", "X:T gamma:V beta:V skip:T bias?:T -> Y:T S?:T")
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    check_rank(x, 4)
    channels = 3 if channels_last else 1
    skip = skip.unsqueeze(1).unsqueeze(1).move_axis(3, channels) if skip.rank == 2 else skip
    total = add_bias((x + skip.broadcast_to(x.shape)).move_axis(channels, 3), bias).move_axis(3, channels)
    y = group_norm(
        total, gamma, beta, groups=groups, activation=activation, channels_last=channels_last, epsilon=epsilon
    )
    return [y, total]


@contributed("BiasAdd", "X:T bias:T skip:T -> Y:T")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return add_bias(x, bias) + skip.conform(x.shape, "skip")


@contributed("BiasSplitGelu", "X:T bias:T -> Y:T")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    check_rank(x, 1, or_more=True)
    require(dims.equal(x.shape[-1] % 2, 0), "the input is ", x.shape[-1], " wide, and cannot be halved")
    value, gate = equal_parts(add_bias(x, bias), 2)
    return value * gelu(gate)


@contributed("NhwcConv", "X:T W:T B?:T -> Y:T", like=("Conv", 11))
def channels_last_convolution(x: Tensor, weights: Tensor, bias: Tensor | None = None, **geometry: Any) -> Tensor:
    """The weights are channels-last too, as ONNX Runtime's optimiser writes them and its kernel reads them."""
    return convolve(x.move_axis(-1, 1), weights.move_axis(-1, 1), bias, **geometry).move_axis(1, -1)
