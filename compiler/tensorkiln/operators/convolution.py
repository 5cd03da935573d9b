"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.operators.arguments import check_at_least, check_rank
from tensorkiln.operators.interpolation import linear_taps, sample
from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import Window, read_window
from tensorkiln.primitives import Tensor, conv, matmul, require, tabulate


@operator("Conv")
def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    check_at_least("group", group, 1)
    weights = with_kernel_shape(weights, kernel_shape)
    window = read_window(x.shape[2:], weights.shape[2:], auto_pad, pads, strides, dilations)
    return add_bias(slide(x, weights, window, group), bias)


def slide(x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    strides, dilations = window.strides, window.dilations
    return conv(
        x, weights, strides=strides, dilations=dilations, before=window.before, after=window.after, groups=groups
    )


def with_kernel_shape(weights: Tensor, kernel_shape: Sequence[int] | None) -> Tensor:
    check_rank(weights, 3, "the weights", or_more=True)
    return weights.conform((*weights.shape[:2], *kernel_shape), "by kernel_shape, W") if kernel_shape else weights


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias.conform(y.shape[1:2], "the bias"), y)


def per_channel(vector: Tensor, like: Tensor) -> Tensor:
    """A vector shaped to broadcast along axis 1 of `like`."""
    return vector.reshape((vector.count, *(1,) * (like.rank - 2)))


@operator("DeformConv", since=19)
def deformable_convolution(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    check_at_least("group", group, 1)
    check_at_least("offset_group", offset_group, 1)
    weights = with_kernel_shape(weights, kernel_shape)
    window = read_window(x.shape[2:], weights.shape[2:], "NOTSET", pads, strides, dilations)
    (batch, channels, *space), (width, depth, *_) = x.shape, weights.shape
    require(dims.equal(channels, depth * group), "the input has ", channels, " channels, not ", depth * group)
    is_even = dims.equal(channels % offset_group + width % group, 0)
    require(is_even, channels, " input and ", width, f" output channels do not suit {offset_group=} and {group=}")
    places, taps = window.places(x.shape[2:]), dims.product(window.shape)
    images, pixels = batch * offset_group, dims.product(places)

    offsets = offsets.conform((batch, offset_group * taps * len(space), *places), "offset")
    offsets = offsets.reshape((images, taps, len(space), pixels))
    moved = [offsets.pick(2, axis) + _tap_positions(window, places, axis).cast(x.dtype) for axis in range(len(space))]
    seen = sample(
        x.reshape((images, channels // offset_group, *space)),
        [linear_taps(position.reshape((images, 1, taps * pixels))) for position in moved],
    )
    if mask is not None:
        seen *= mask.conform((batch, offset_group * taps, *places), "mask").reshape((images, 1, taps * pixels))
    y = matmul(
        weights.reshape((group, width // group, depth * taps)), seen.reshape((batch, group, depth * taps, pixels))
    )
    return add_bias(y.reshape((batch, width, *places)), bias)


def _tap_positions(window: Window, places: Shape, axis: int) -> Tensor:
    """Where along one axis an ordinary convolution reads, as (tap, place)."""
    stride, dilation, rank = window.strides[axis], window.dilations[axis], len(places)
    table = tabulate(
        (*window.shape, *places), lambda at: at[rank + axis] * stride + at[axis] * dilation - window.before[axis]
    )
    return table.reshape((dims.product(window.shape), dims.product(places)))
