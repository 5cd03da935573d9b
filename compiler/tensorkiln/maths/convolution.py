"""Convolutions, of (batch, channels, *space) by (width, channels of a group, *window)."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.maths.interpolation import linear_taps, sample
from tensorkiln.maths.windows import Window
from tensorkiln.primitives import Tensor, conv, matmul, require, tabulate


def slide(x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    strides, dilations = window.strides, window.dilations
    return conv(
        x, weights, strides=strides, dilations=dilations, before=window.before, after=window.after, groups=groups
    )


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias.conform(y.shape[1:2], "the bias"), y)


def per_channel(vector: Tensor, like: Tensor) -> Tensor:
    """A vector shaped to broadcast along axis 1 of `like`."""
    return vector.reshape((vector.count, *(1,) * (like.rank - 2)))


def slide_deformed(
    x: Tensor, weights: Tensor, offsets: Tensor, mask: Tensor | None, window: Window, groups: int, offset_groups: int
) -> Tensor:
    """Each tap reads at its own offset from the usual place, and is scaled by its `mask`."""
    (batch, channels, *space), (width, depth, *_) = x.shape, weights.shape
    require(dims.equal(channels, depth * groups), "the input has ", channels, " channels, not ", depth * groups)
    is_even = dims.equal(channels % offset_groups + width % groups, 0)
    counts = f"offset_group={offset_groups} and group={groups}"
    require(is_even, channels, " input and ", width, f" output channels do not suit {counts}")
    places, taps = window.places(x.shape[2:]), dims.product(window.shape)
    images, pixels = batch * offset_groups, dims.product(places)

    offsets = offsets.conform((batch, offset_groups * taps * len(space), *places), "offset")
    offsets = offsets.reshape((images, taps, len(space), pixels))
    moved = [offsets.pick(2, axis) + _tap_positions(window, places, axis).cast(x.dtype) for axis in range(len(space))]
    seen = sample(
        x.reshape((images, channels // offset_groups, *space)),
        [linear_taps(position.reshape((images, 1, taps * pixels))) for position in moved],
    )
    if mask is not None:
        seen *= mask.conform((batch, offset_groups * taps, *places), "mask").reshape((images, 1, taps * pixels))
    y = matmul(
        weights.reshape((groups, width // groups, depth * taps)), seen.reshape((batch, groups, depth * taps, pixels))
    )
    return y.reshape((batch, width, *places))


def _tap_positions(window: Window, places: Shape, axis: int) -> Tensor:
    """Where along one axis an ordinary convolution reads, as (tap, place)."""
    stride, dilation, rank = window.strides[axis], window.dilations[axis], len(places)
    table = tabulate(
        (*window.shape, *places), lambda at: at[rank + axis] * stride + at[axis] * dilation - window.before[axis]
    )
    return table.reshape((dims.product(window.shape), dims.product(places)))
