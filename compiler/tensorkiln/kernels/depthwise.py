"""Depthwise convolution. Vectors run along the channels, and a tile of neighbouring pixels shares its loads.

So do groups of fewer channels than a vector: a shuffle spreads each channel over its group's lanes.
The padding is never stored: taps that fall outside the input are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT32
from tensorkiln.kernels.formulas import Load
from tensorkiln.kernels.kernel import Kernel, Lanes, Work
from tensorkiln.kernels.planning_sizes import CACHE_LINE, lanes_of, typical
from tensorkiln.kernels.point import Point
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import apply_map, axis_name
from tensorkiln.primitives.graph import tensor_type

# Seven sums hide the latency of a multiply-add, and divide the widths of the usual feature maps.
TILE = 7
# A row of the window is unrolled, so a longer one goes to the general kernel.
_MAX_TAPS = 64
# An image of so many second-level caches comes from memory, in more streams than the processor follows by itself.
_FAR_IMAGE = 8
_MAX_LINES_AHEAD = 2 * TILE


def suits(conv: tk.Conv, lanes: int = 1) -> bool:
    """Groups that keep their size suit too, if several fill so many `lanes`."""
    *window, depth, width = views.shape_of(conv.operands[1])
    shares_vectors = depth == 1 or (isinstance(depth, int) and 0 < depth < lanes and lanes % depth == 0)
    return shares_vectors and width == conv.groups * depth and conv.groups > 1 and is_short(window[-1] * depth)


def is_short(taps: Dim) -> bool:
    return isinstance(taps, int) and taps <= _MAX_TAPS


def has_slow_edges(conv: tk.Conv) -> bool:
    """Whether many pixels at the ends of a row would be taken one at a time."""
    width = views.shape_of(conv.result)[-2]
    return dims.less(TILE * conv.strides[-1], conv.before[-1]) == 1 and dims.at_most(width, 2 * TILE) != 1


def generate(kernel: Kernel) -> Work:
    return _Depthwise(kernel).generate()


def store_pixels(kernel: Kernel, first: Shape, lanes: Lanes, sums: Sequence[Register]) -> None:
    """The epilogue for neighbouring pixels of a row, from the `first` index on."""
    *row, column, channel = first
    for offset, total in enumerate(sums):
        index = (*row, column + offset, channel + lanes.symbol)
        at = {axis_name(axis): coordinate for axis, coordinate in enumerate(index)}
        Point(kernel, at, lanes, {kernel.formulas.anchor: total}).store_all()


class _Depthwise:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build = kernel, kernel.build
        conv = kernel.formulas.leader(tk.Conv)
        self.x, self.weights = (kernel.formulas.in_memory(operand) for operand in conv.operands)
        self.dtype, self.zero = self.weights.dtype, conv.zero
        self.depth = dims.bounds(views.shape_of(conv.weights)[-2])[0]
        self.x_shape, self.window = views.shape_of(conv.operands[0]), views.shape_of(conv.operands[1])[:-2]
        self.strides, self.dilations, self.before = conv.strides, conv.dilations, conv.before
        self.shape = kernel.formulas.domain.shape
        self.taps, self.channels = dims.bounds(self.window[-1])[0], dims.bounds(self.shape[-1])[0]
        # A vector holds whole groups, also where they were chosen for a CPU with wider ones.
        lanes = max(lanes_of(self.dtype, kernel.target), self.depth)
        self.lanes = min(lanes, 1 << (self.channels - 1).bit_length())

    def generate(self) -> Work:
        *rows, width, _ = self.shape
        stride, before = self.strides[-1], self.before[-1]
        # Pixels from `first` up to `last` have all their taps inside the input.
        first = dims.minimum(dims.ceildiv(before, stride), width)
        reach = (self.taps - 1) * self.dilations[-1]
        last = dims.clamp((self.x_shape[-2] + before - reach - 1) // stride + 1, first, width)
        if isinstance(first, int) and isinstance(width, int):
            first = min(-(-first // TILE) * TILE, width)
        tile_count = dims.maximum(last - first, 0) // TILE
        with self.kernel.tasks(dims.product(rows)) as task:
            row = dims.unflatten_index(task, rows)
            self._edge(row, 0, first)
            if tile_count != 0:
                with self.build.loop(tile_count) as loop:
                    self._tile(row, first + loop.index * TILE, TILE, is_inside=True)
            self._edge(row, first + tile_count * TILE, width)
        per_pixel = dims.product(self.window) * self.depth + self.kernel.formulas.cost
        return Work(dims.product(rows), width * dims.ceildiv(self.channels, self.lanes) * per_pixel)

    def _edge(self, row: Shape, start: Dim, stop: Dim) -> None:
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 2 * TILE:
            for column in range(start, stop, TILE):
                self._tile(row, column, min(TILE, stop - column), is_inside=False)
        else:
            with self.build.loop(stop - start) as loop:
                self._tile(row, start + loop.index, 1, is_inside=False)

    def _tile(self, row: Shape, column: Dim, count: int, *, is_inside: bool) -> None:
        def vector(channel: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
            zeros = [self.build.constant(0, self.dtype, lanes.count)] * count
            sums = self._window_rows(row, (), partial(self._window_row, column, channel, lanes, is_inside), zeros)
            store_pixels(self.kernel, (*row, column, channel), lanes, sums)
            if typical(tensor_type(self.x.tensor).bytes) > _FAR_IMAGE * self.kernel.target.l2_bytes:
                self._prefetch(row, column + count, count * self.strides[-1], channel)
            return carried

        self.kernel.vector_loop(self.channels, self.lanes, vector)

    def _prefetch(self, row: Shape, column: Dim, pixels: int, channel: Dim) -> None:
        """One vector's share of the pixels that the tile at `column` is the first to need, in the order of memory."""
        axes = zip((*row[1:], column), self.strides, self.window, self.dilations, self.before, strict=True)
        corner = [at * stride + (taps - 1) * gap - before for at, stride, taps, gap, before in axes]
        (start,), memory = apply_map((self.x.position,), (row[0], *corner, 0)), self.kernel.buffers[self.x.tensor]
        for offset in range(0, pixels * self.lanes, CACHE_LINE // self.x.dtype.size)[:_MAX_LINES_AHEAD]:
            memory.prefetch(start + channel * pixels + offset)

    def _window_rows(
        self, row: Shape, taps: Shape, body: partial[list[Register]], sums: list[Register]
    ) -> list[Register]:
        """Loops over the window's other axes, each over just the taps that fall inside."""
        axis = len(taps)
        if axis == len(self.window) - 1:
            moves = zip(row[1:], self.strides, taps, self.dilations, self.before, strict=False)
            return body(
                (row[0], *(at * stride + tap * gap - before for at, stride, tap, gap, before in moves)), taps, sums
            )
        origin, gap = row[axis + 1] * self.strides[axis] - self.before[axis], self.dilations[axis]
        start = dims.ceildiv(dims.maximum(-origin, 0), gap)
        stop = dims.minimum(dims.ceildiv(dims.maximum(self.x_shape[axis + 1] - origin, 0), gap), self.window[axis])
        with self.build.loop(self.window[axis], sums, start=start, stop=stop) as loop:
            loop.carried = self._window_rows(row, (*taps, loop.index), body, loop.carried)
        return loop.carried

    def _window_row(
        self, column: Dim, channel: Dim, lanes: Lanes, is_inside: bool, source: Shape, taps: Shape, sums: list[Register]
    ) -> list[Register]:
        sums = list(sums)
        for member in range(self.depth):
            pixels: dict[Dim, Register] = {}
            for tap in range(self.taps):
                weight = self._load(self.weights, (*taps, tap, member, channel), lanes)
                for offset in range(len(sums)):
                    at = (column + offset) * self.strides[-1] + tap * self.dilations[-1] - self.before[-1]
                    inside = 1 if is_inside else dims.at_most(0, at) * dims.less(at, self.x_shape[-2])
                    if inside != 0:
                        if at not in pixels:
                            pixels[at] = self._pixel((*source, at, channel), lanes, member, inside)
                        sums[offset] = pixels[at].fma(weight, sums[offset])
        return sums

    def _pixel(self, index: Shape, lanes: Lanes, member: int, inside: Dim) -> Register:
        def read() -> list[Register]:
            x = self._load(self.x, index, lanes)
            x = x if x.dtype is self.dtype else x.convert(INT32).convert(self.dtype)
            x = x - self.zero if self.zero else x
            picks = tuple(lane - lane % self.depth + member for lane in range(lanes.count))
            return [x if self.depth == 1 else x.shuffle(x, picks)]

        return self.build.branch(inside, read, lambda: [self.build.constant(0, self.dtype, lanes.count)])[0]

    def _load(self, source: Load, index: Shape, lanes: Lanes) -> Register:
        return self.kernel.buffers[source.tensor].load(apply_map((source.position,), index)[0], lanes.count, lanes.mask)
