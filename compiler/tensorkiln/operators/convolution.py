"""Convolutions, and their transposes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.dims import Shape
from tensorkiln.maths.checks import check_at_least, check_rank, requested_shape, vector_of
from tensorkiln.maths.convolution import add_bias, slide, slide_deformed
from tensorkiln.maths.transposed_convolution import add_blocks, slide_transposed, spread_sizes
from tensorkiln.maths.windows import Window, share_padding
from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import SAME, per_axis, read_window
from tensorkiln.primitives import Tensor, as_shape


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


def with_kernel_shape(weights: Tensor, kernel_shape: Sequence[int] | None) -> Tensor:
    check_rank(weights, 3, "the weights", or_more=True)
    return weights.conform((*weights.shape[:2], *kernel_shape), "by kernel_shape, W") if kernel_shape else weights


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
    return add_bias(slide_deformed(x, weights, offsets, mask, window, group, offset_group), bias)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """An output larger than the windows cover is filled out at its end."""
    check_at_least("group", group, 1)
    weights, space = with_kernel_shape(weights, kernel_shape), x.shape[2:]
    window = read_window(space, weights.shape[2:], auto_pad, pads, strides, dilations)
    extra = per_axis("output_padding", output_padding, len(space), 0)
    if output_shape or auto_pad in SAME:
        sizes = _stated_sizes(output_shape, space, window)
        totals = [full + more - size for full, more, size in zip(window.covered(space), extra, sizes, strict=True)]
        window = share_padding(window, totals, more_after=auto_pad == "SAME_UPPER")
    else:
        sizes = as_shape(spread_sizes(space, window, extra))
    return add_bias(slide_transposed(x, weights, window, group, sizes), bias)


def _stated_sizes(output_shape: Sequence[int] | None, space: Shape, window: Window) -> Shape:
    if not output_shape:
        return tuple(size * stride for size, stride in zip(space, window.strides, strict=True))
    has_batch_and_channels = len(output_shape) == len(space) + 2
    return per_axis("output_shape", output_shape[2:] if has_batch_and_channels else output_shape, len(space), 0)


@operator("Col2Im", since=18)
def columns_to_image(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    sizes = requested_shape(image_shape.dims())
    block = requested_shape(vector_of(block_shape, len(sizes), "block_shape").dims())
    return add_blocks(columns, read_window(sizes, block, "NOTSET", pads, strides, dilations), sizes)
