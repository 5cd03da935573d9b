"""Pools over regions of interest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INDEX, INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import require_between
from tensorkiln.primitives import Tensor, arange, broadcast_together, clip, floor, kernel, maximum, require, where

# Channels move this many at a time. A narrower target takes several registers for them.
_LANES = 16

# The elements along an axis of a given size that a sample at a position reads, with their weights.
_Reader = Callable[[Register, Dim], Sequence[tuple[Register, Register]]]


@dataclass(frozen=True)
class _Samples:
    """The evenly spaced samples along one axis of each bin, as tensors that broadcast to (region, bin)."""

    first: Tensor
    step: Tensor
    count: Tensor


def _pool(x: Tensor, images: Tensor, rows: _Samples, columns: _Samples, read: _Reader, *, adds: bool) -> Tensor:
    """The sum or the maximum of the weighted elements of each bin, or 0 for a bin with no samples."""
    batch, channels, height, width = x.shape
    require_between(images, batch - 1, "the batch index ")
    require(dims.less(0, height * width), "there is nothing to pool in images of ", x.shape[2:])
    blocks = dims.ceildiv(channels, _LANES)
    pixels = x.move_axis(1, -1).pad((0, 0, 0, 0), (0, 0, 0, blocks * _LANES - channels))
    tables = [table for axis in (rows, columns) for table in broadcast_together(axis.first, axis.step, axis.count)]
    regions, down, across = images.count, tables[0].shape[1], tables[3].shape[1]

    def pool_row(build: Builder, task: Register, pixels: Buffer, images: Buffer, *buffers: Buffer) -> None:
        top, row_step, row_count, left, column_step, column_count, result = buffers
        region = task / down
        with build.each(across) as column:
            bin, target = region * across + column, (task * across + column) * blocks * _LANES
            is_empty = build.constant(adds, BOOL) | (row_count[task] * column_count[bin]).equal(0)
            with build.each(blocks * _LANES, step=_LANES) as at:
                result.store(target + at, is_empty.select(top[task].like(0), -math.inf).splat(_LANES))
            with build.each(row_count[task]) as i, build.each(column_count[bin]) as j:
                ys = read(top[task] + row_step[task] * i, height)
                xs = read(left[bin] + column_step[bin] * j, width)
                plane = images[region].convert(INDEX) * height
                with build.each(blocks * _LANES, step=_LANES) as at:
                    total = result.load(target + at, _LANES)
                    for (y, y_weight), (x, x_weight) in product(ys, xs):
                        value = pixels.load(((plane + y) * width + x) * blocks * _LANES + at, _LANES)
                        weight = y_weight * x_weight
                        total = value.fma(weight, total) if adds else total.maximum(value * weight)
                    result.store(target + at, total)

    shape = (regions, down, across, blocks * _LANES)
    inputs = [pixels, images.cast(INT64), *tables]
    (pooled,) = kernel(pool_row, inputs, [(x.dtype, shape)], tasks=regions * down, cost=across * (blocks + 4) * 32)
    return pooled.slice(-1, 0, channels).move_axis(-1, 1)


def _as_count(x: Tensor, most: Dim) -> Tensor:
    return where(x > 0, clip(x, 0, most), 0).cast(INT64)


def _index_within(position: Register, size: Dim) -> Register:
    return position.convert(INDEX).minimum(size - 1).maximum(0)


def _read_linear(position: Register, size: Dim) -> list[tuple[Register, Register]]:
    is_near = (position >= -1) & (position <= size)
    position = position.minimum(size - 1).maximum(0)
    low = _index_within(position, size)
    fraction = position - low
    return [(low, is_near.select(1 - fraction, 0)), ((low + 1).minimum(size - 1), is_near.select(fraction, 0))]


def _read_whole(position: Register, size: Dim) -> list[tuple[Register, Register]]:
    return [(_index_within(position, size), position.like(1))]


def align_regions(
    x: Tensor, boxes: Tensor, images: Tensor, bins: tuple[int, int], *, per_bin: int, averages: bool, may_be_thin: bool
) -> Tensor:
    """`boxes` are (left, top, right, bottom) in pixels, and count as at least 1 across unless they `may_be_thin`.

    A bin has `per_bin` samples along each axis, or with 0 about one for each pixel. It takes their mean, or the maximum
    of their weighted corners.
    """

    def samples(coordinate: int, bins: int, size: Dim) -> tuple[_Samples, Tensor]:
        start = boxes.slice(1, coordinate, 1)
        extent = boxes.slice(1, coordinate + 2, 1) - start
        length = (extent if may_be_thin else maximum(extent, 1)) / bins
        count = length.like(per_bin) if per_bin else maximum(length.apply("ceil"), 0)
        step = length / count
        first = start + arange(bins).cast(x.dtype) * length + step / 2
        if per_bin:
            return _Samples(first, step, count.cast(INT64)), count.broadcast_to(start.shape)
        # Many samples lie over half a pixel apart. So of a huge region we visit those near the image, and no more.
        skipped = maximum(floor((-1 - first) / step) - 2, 0)
        return _Samples(first + skipped * step, step, _as_count(count - skipped, 2 * size + 16)), count

    (rows, down), (columns, across) = samples(1, bins[0], x.shape[2]), samples(0, bins[1], x.shape[3])
    pooled = _pool(x, images, rows, columns, _read_linear, adds=averages)
    return pooled / maximum(down * across, 1).reshape((images.count, 1, 1, 1)) if averages else pooled


def max_pool_regions(x: Tensor, rois: Tensor, bins: tuple[int, int], scale: float) -> Tensor:
    """`rois` are (image, left, top, right, bottom). The corners are scaled, and rounded to pixels of the region."""
    scaled = rois * scale
    corners = where(scaled < 0, -floor(0.5 - scaled), floor(scaled + 0.5))

    def samples(coordinate: int, bins: int, size: Dim) -> _Samples:
        start, number = corners.slice(1, coordinate, 1), arange(bins).cast(x.dtype)
        length = maximum(corners.slice(1, coordinate + 2, 1) - start + 1, 1) / bins
        first = clip(floor(number * length) + start, 0, size)
        end = clip(((number + 1) * length).apply("ceil") + start, 0, size)
        return _Samples(first, first.like(1), _as_count(end - first, size))

    rows, columns = samples(2, bins[0], x.shape[2]), samples(1, bins[1], x.shape[3])
    return _pool(x, rois.pick(1, 0).cast(INT64), rows, columns, _read_whole, adds=False)
