"""Spreads each element over a window. What lands on each result is gathered, so no zero is inserted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.convolution import slide
from tensorkiln.maths.windows import Window
from tensorkiln.primitives import Tensor, require


def spread_sizes(space: Shape, window: Window, extra: Sequence[int]) -> list[Dim]:
    """What the windows of `space` cover, with `extra` at the end and less the window's padding."""
    axes = zip(window.covered(space), extra, window.before, window.after, strict=True)
    return [size + more - start - end for size, more, start, end in axes]


def slide_transposed(x: Tensor, weights: Tensor, window: Window, groups: int, sizes: Shape) -> Tensor:
    """The weights are (channels, width of a group, *window). The result starts after `window.before`, with `sizes`."""
    channels, width = weights.shape[:2]
    require(dims.equal(channels % groups, 0), "the ", channels, f" input channels do not make {groups} equal groups")
    filters = weights.reshape((groups, channels // groups, width, *window.shape))
    axes = zip(window.shape, window.strides, window.dilations, strict=True)
    splits_evenly = all(stride == 1 or (dilation == 1 and taps % stride == 0) for taps, stride, dilation in axes)
    return (_by_phases if splits_evenly else _by_columns)(x, filters, window, sizes)


def add_blocks(columns: Tensor, window: Window, sizes: Shape) -> Tensor:
    """From (batch, channels and taps, places), the image (batch, channels, *sizes) in which the windows add up."""
    check_rank(columns, 3)
    if not (columns.dtype.is_float or columns.dtype.is_integer):
        raise UnsupportedError("unsupported-type", f"blocks of {columns.dtype} cannot be added")
    taps, places, rank = dims.product(window.shape), window.places(sizes), len(sizes)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    columns = columns.conform((batch, channels * taps, dims.product(places)), "the input")
    blocks = columns.reshape((batch, channels, *window.shape, *places))
    return _overlap_add(blocks.transpose([0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)]), window, sizes, 2)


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
    is_depthwise, phases = groups > 1 and depth == width == 1, math.prod(strides)
    if is_depthwise:
        # Each phase takes a copy of the image, so that its channels come out side by side.
        x = x.move_axis(1, -1).unsqueeze(-2)
        x = x.broadcast_to((*x.shape[:-2], phases, groups)).reshape((*x.shape[:-2], phases * groups)).move_axis(-1, 1)
        phased = phased.move_axis(0, rank)
    plain = Window(taps, (1,) * rank, window.dilations, (), ())
    before, after, starts = [], [], []
    for span, stride, crop, size, given in zip(plain.spans, strides, window.before, sizes, x.shape[2:], strict=True):
        skipped = dims.minimum(crop // stride, span - 1)
        starts.append(crop - skipped * stride)
        before.append(span - 1 - skipped)
        after.append(dims.maximum(dims.ceildiv(starts[-1] + size, stride) + skipped - given, 0))
    plain = replace(plain, before=tuple(before), after=tuple(after))
    flat = phased.reshape((groups * phases * width, depth, *taps))
    y = slide(x, flat, plain, groups * phases if is_depthwise else groups).move_axis(1, -1)

    def source(index: Shape) -> Shape:
        moved = [(at + start, stride) for at, start, stride in zip(index[1:-2], starts, strides, strict=True)]
        phase, (group, member) = dims.flatten_index([at % stride for at, stride in moved], strides), index[-2:]
        channel = phase * groups + group if is_depthwise else (group * phases + phase) * width + member
        return index[0], *(at // stride for at, stride in moved), channel

    return _channels_first(y.at((x.shape[0], *sizes, groups, width), source))


def _by_columns(x: Tensor, filters: Tensor, window: Window, sizes: Shape) -> Tensor:
    """A pointwise convolution gives each element's whole window, and then the windows are added up."""
    (groups, depth, width), rank = filters.shape[:3], len(sizes)
    assert isinstance(groups, int)
    ones, zeros = (1,) * rank, (0,) * rank
    if groups > 1 and depth == 1:
        pixels = x.move_axis(1, -1).reshape((x.shape[0], *x.shape[2:], *ones, groups, 1))
        columns = pixels * filters.pick(1, 0).transpose([*range(2, 2 + rank), 0, 1])
        return _channels_first(_overlap_add(columns, window, sizes, 1))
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
