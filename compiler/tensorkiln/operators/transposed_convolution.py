"""Operators that spread each element over a window. They gather what lands on each result, so no zero is inserted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.operators.arguments import check_at_least, check_rank, requested_shape, vector_of
from tensorkiln.operators.convolution import add_bias, slide, with_kernel_shape
from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import SAME, Window, per_axis, read_window, share_padding
from tensorkiln.primitives import Tensor, as_shape, require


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
    channels, width = weights.shape[:2]
    require(dims.equal(channels % group, 0), "the ", channels, f" input channels do not make {group} equal groups")
    extra = per_axis("output_padding", output_padding, len(space), 0)
    whole = [size + more for size, more in zip(window.covered(space), extra, strict=True)]
    if output_shape or auto_pad in SAME:
        sizes = _stated_sizes(output_shape, space, window)
        window = share_padding(window, [full - size for full, size in zip(whole, sizes, strict=True)], auto_pad)
    else:
        sizes = as_shape(
            [full - start - end for full, start, end in zip(whole, window.before, window.after, strict=True)]
        )
    filters = weights.reshape((group, channels // group, width, *window.shape))
    axes = zip(window.shape, window.strides, window.dilations, strict=True)
    splits_evenly = all(stride == 1 or (dilation == 1 and taps % stride == 0) for taps, stride, dilation in axes)
    return add_bias((_by_phases if splits_evenly else _by_columns)(x, filters, window, sizes), bias)


def _stated_sizes(output_shape: Sequence[int] | None, space: Shape, window: Window) -> Shape:
    if not output_shape:
        return tuple(size * stride for size, stride in zip(space, window.strides, strict=True))
    has_batch_and_channels = len(output_shape) == len(space) + 2
    return per_axis("output_shape", output_shape[2:] if has_batch_and_channels else output_shape, len(space), 0)


def _by_phases(x: Tensor, filters: Tensor, window: Window, sizes: Shape) -> Tensor:
    """Results that lie a stride apart use the same taps. Each such phase is a set of channels of one convolution."""
    (groups, depth, width), strides, rank = filters.shape[:3], window.strides, len(sizes)
    assert isinstance(groups, int)
    taps = tuple(size // stride for size, stride in zip(window.shape, strides, strict=True))

    def reversed_tap(index: Shape) -> Shape:
        axes = zip(taps, index[-rank:], strides, index[1 : 1 + rank], strict=True)
        return (
            index[0],
            index[-rank - 1],
            index[-rank - 2],
            *((n - 1 - tap) * stride + phase for n, tap, stride, phase in axes),
        )

    phased = filters.at((groups, *strides, width, depth, *taps), reversed_tap)
    plain = Window(taps, (1,) * rank, window.dilations, (), ())
    before, after, starts = [], [], []
    for span, stride, crop, size, given in zip(plain.spans, strides, window.before, sizes, x.shape[2:], strict=True):
        skipped = dims.minimum(crop // stride, span - 1)
        starts.append(crop - skipped * stride)
        before.append(span - 1 - skipped)
        after.append(dims.maximum(dims.ceildiv(starts[-1] + size, stride) + skipped - given, 0))
    plain = replace(plain, before=tuple(before), after=tuple(after))
    y = slide(x, phased.reshape((groups * math.prod(strides) * width, depth, *taps)), plain, groups).move_axis(1, -1)

    def source(index: Shape) -> Shape:
        moved = [(at + start, stride) for at, start, stride in zip(index[1:-2], starts, strides, strict=True)]
        channel = (index[-2], *(at % stride for at, stride in moved), index[-1])
        return (
            index[0],
            *(at // stride for at, stride in moved),
            dims.flatten_index(channel, (groups, *strides, width)),
        )

    return _channels_first(y.at((x.shape[0], *sizes, groups, width), source))


def _by_columns(x: Tensor, filters: Tensor, window: Window, sizes: Shape) -> Tensor:
    """A pointwise convolution gives each element's whole window, and then the windows are added up."""
    (groups, depth, width), rank = filters.shape[:3], len(sizes)
    assert isinstance(groups, int)
    ones, zeros = (1,) * rank, (0,) * rank
    pointwise = filters.transpose([0, *range(3, 3 + rank), 2, 1]).reshape(
        (groups * dims.product(window.shape) * width, depth, *ones)
    )
    columns = slide(x, pointwise, Window(ones, ones, ones, zeros, zeros), groups).move_axis(1, -1)
    columns = columns.reshape((*columns.shape[:-1], groups, *window.shape, width)).move_axis(1 + rank, -2)
    return _channels_first(_overlap_add(columns, window, sizes, 1))


def _channels_first(y: Tensor) -> Tensor:
    """From (batch, *space, groups, width)."""
    return y.reshape((*y.shape[:-2], y.shape[-2] * y.shape[-1])).move_axis(-1, 1)


def _overlap_add(columns: Tensor, window: Window, sizes: Shape, first: int) -> Tensor:
    """From (..., *places, *window, ...) with the places from axis `first`, the image (..., *sizes, ...)."""
    rank = len(sizes)
    middle, last = first + rank, first + 2 * rank
    leading, trailing = columns.shape[:first], columns.shape[last:]
    periods = [stride // math.gcd(stride, gap) for stride, gap in zip(window.strides, window.dilations, strict=True)]
    counts = list(map(dims.ceildiv, window.shape, periods))
    # Every place and tap that `source` can name must exist, and those that are not real add nothing.
    tap_room = [2 * taps + period for taps, period in zip(window.shape, periods, strict=True)]
    lead = [room * gap for room, gap in zip(tap_room, window.dilations, strict=True)]
    tail = [size + crop for size, crop in zip(sizes, window.before, strict=True)]
    padded = columns.pad(
        (*(0,) * first, *lead, *(0,) * (rank + len(trailing))), (*(0,) * first, *tail, *tap_room, *(0,) * len(trailing))
    )

    def source(index: Shape) -> Shape:
        found = [_contributor(window, axis, index[first + rank + axis], index[first + axis]) for axis in range(rank)]
        places = (place + shift for (place, _), shift in zip(found, lead, strict=True))
        return (*index[:first], *places, *(tap for _, tap in found), *index[last:])

    return padded.at((*leading, *counts, *sizes, *trailing), source).sum(range(first, middle))


def _contributor(window: Window, axis: int, position: Dim, number: Dim) -> tuple[Dim, Dim]:
    """The `number`th solution of `place * stride + tap * dilation = position`. With none, the tap is past the end."""
    stride, dilation, position = window.strides[axis], window.dilations[axis], position + window.before[axis]
    shared = math.gcd(stride, dilation)
    period = stride // shared
    tap = position // shared * pow(dilation // shared, -1, period) % period + number * period
    place = position // stride - number if dilation == 1 else (position - tap * dilation) // stride
    return place, dims.choose(dims.equal(position % shared, 0), tap, window.shape[axis])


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
    check_rank(columns, 3)
    if not (columns.dtype.is_float or columns.dtype.is_integer):
        raise UnsupportedError("unsupported-type", f"blocks of {columns.dtype} cannot be added")
    sizes = requested_shape(image_shape.dims())
    block = requested_shape(vector_of(block_shape, len(sizes), "block_shape").dims())
    window = read_window(sizes, block, "NOTSET", pads, strides, dilations)
    batch, channels, places = columns.shape[0], columns.shape[1] // dims.product(block), window.places(sizes)
    columns = columns.conform((batch, channels * dims.product(block), dims.product(places)), "the input")
    blocks, rank = columns.reshape((batch, channels, *block, *places)), len(sizes)
    return _overlap_add(blocks.transpose([0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)]), window, sizes, 2)
