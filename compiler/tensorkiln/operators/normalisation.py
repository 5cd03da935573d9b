"""Normalisations. Statistics are taken in at least f32 whatever `stash_type` says, and variances in two passes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.composites import standardise
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.types import BF16, F32, F64
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.moments import moments, statistics
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, exp, log, replace_at, require, sqrt, where


def _along_axis_1(values: Tensor, x: Tensor, what: str, axes: int = 1) -> Tensor:
    """One value for each position of `x` along `axes` axes after the batch, shaped to broadcast."""
    sizes = x.shape[1 : 1 + axes]
    return values.conform(sizes, what).reshape((*sizes, *(1,) * (x.rank - 1 - axes)))


@operator("LayerNormalization", since=17)
def layer_normalisation(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    axis: int,
    epsilon: float,
    stash_type: int = F32.onnx,
) -> list[Tensor]:
    check_choice("stash_type", stash_type, (F32.onnx, BF16.onnx, F64.onnx))
    axes = range(x.axis(axis), x.rank)
    y = standardise(x, axes, epsilon) * scale.broadcast_to(x.shape)
    y = y if bias is None else y + bias.broadcast_to(x.shape)
    saved = statistics(x, axes, epsilon) if any(node.wanted[1:]) else []
    return [y, *(statistic.cast(read_dtype(stash_type)) for statistic in saved)]


@operator("RMSNormalization")
def rms_normalisation(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    y = standardise(x, range(x.axis(axis), x.rank), epsilon, centres=False)
    return y.cast(scale.dtype) * scale.broadcast_to(x.shape)


@operator("InstanceNormalization")
def instance_normalisation(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    check_rank(x, 2, or_more=True)
    y = standardise(x, range(2, x.rank), epsilon)
    return y * _along_axis_1(scale, x, "the scale") + _along_axis_1(bias, x, "the bias")


@operator("GroupNormalization")
def group_normalisation(
    x: Tensor, scale: Tensor, bias: Tensor, *, node: Node, epsilon: float, num_groups: int
) -> Tensor:
    """Before opset 21 the scale and the bias hold one value for each group, and since then one for each channel."""
    check_rank(x, 2, or_more=True)
    batch, channels, *space = x.shape
    divides = dims.equal(channels % num_groups, 0) if num_groups > 0 else 0
    require(divides, "the ", channels, f" channels do not make {num_groups} equal groups")
    grouped = x.reshape((batch, num_groups, channels // num_groups, *space))
    y = standardise(grouped, range(2, grouped.rank), epsilon)
    y = y.reshape(x.shape) if node.opset >= 21 else y
    return (y * _along_axis_1(scale, y, "the scale") + _along_axis_1(bias, y, "the bias")).reshape(x.shape)


@operator("BatchNormalization")
def batch_normalisation(
    x: Tensor,
    *parameters: Tensor,
    node: Node,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int | None = None,
) -> list[Tensor]:
    """Before opset 14 a node is in training if it has further outputs, and `saved_var` is the batch's variance."""
    check_rank(x, 1, or_more=True)
    data = x.unsqueeze(1) if x.rank == 1 else x
    data = data.cast(F64 if any(operand.dtype is F64 for operand in (x, *parameters)) else F32)
    feature_axes = 1 if spatial else data.rank - 1
    scale, bias, mean, variance = (
        _along_axis_1(parameter.cast(data.dtype), data, f"the {name}", feature_axes)
        for parameter, name in zip(parameters, ("scale", "bias", "mean", "variance"), strict=True)
    )
    if not (any(node.wanted[1:]) if training_mode is None else training_mode):
        # In this form constant parameters fold, and then join the weights of a convolution before them.
        factor = scale / sqrt(variance + epsilon)
        return [(data * factor + (bias - mean * factor)).cast(x.dtype).reshape(x.shape)]
    batch_mean, batch_variance = moments(data, [0, *range(1 + feature_axes, data.rank)])
    y = (data - batch_mean) * (scale / sqrt(batch_variance + epsilon)) + bias
    running = [old * momentum + new * (1 - momentum) for old, new in ((mean, batch_mean), (variance, batch_variance))]
    statistics = [*running, batch_mean, batch_variance]
    given = parameters[-1]
    return [y.cast(x.dtype).reshape(x.shape), *(value.reshape(given.shape).cast(given.dtype) for value in statistics)]


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalisation(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = moments(x, axes or range(x.rank))
    return (x - mean) / (sqrt(variance) + epsilon)


@operator("LpNormalization")
def lp_normalisation(x: Tensor, *, axis: int, p: int) -> Tensor:
    check_choice("p", p, (1, 2))
    norm = abs(x).sum(axis, keepdims=True) if p == 1 else sqrt((x * x).sum(axis, keepdims=True))
    return where(norm.equal(0), 0, x / norm)


@operator("LRN")
def local_response_normalisation(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    check_rank(x, 2, or_more=True)
    check_at_least("size", size, 1)
    before, after = (dims.minimum(reach, x.shape[1]) for reach in ((size - 1) // 2, size // 2))
    none = (0,) * x.rank
    squares = (x * x).pad(replace_at(none, 1, before), replace_at(none, 1, after))
    neighbours = squares.at((before + 1 + after, *x.shape), lambda at: replace_at(at[1:], 1, at[2] + at[0]))
    base = neighbours.sum(0) * (alpha / size) + bias
    if alpha < 0 or not bias > 0:
        return x * base.apply("pow", -beta)
    # These are quicker than pow, and agree with it while the base is positive. Nearly every model has the default.
    return x / (sqrt(base) * sqrt(sqrt(base))) if beta == 0.75 else x * exp(log(base) * -beta)
