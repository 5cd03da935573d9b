"""Depthwise convolution of bytes, in a product's format.

It has no depth for a step to sum, so four rows of the image are woven together: a word then holds one channel of a
window's column. A strip of such words waits in the nearest cache, with its padding, while the windows slide along it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tensorkiln.formats import Format, format_named
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import DTYPES, INT32
from tensorkiln.kernels import depthwise
from tensorkiln.kernels.depthwise import TILE, store_pixels
from tensorkiln.kernels.formulas import Load
from tensorkiln.kernels.kernel import Kernel, Lanes, Work
from tensorkiln.kernels.planning_sizes import lanes_of
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import apply_map

_WOVEN, _EACH_BYTE = 4, 0x01010101
# Bytes are shuffled quickly only within blocks of this many.
_BLOCK = 16
# The most columns of the image in a strip, and the most rows and columns of a window, which is unrolled.
_MOST_COLUMNS, _MOST_TAPS = 64, 8


def suits(conv: tk.Conv, format: Format) -> bool:
    *window, _, channels = views.shape_of(conv.weights)
    if not depthwise.suits(conv) or len(window) != 2 or format.group != _WOVEN or not isinstance(channels, int):
        return False
    height, width = window
    is_small = (
        isinstance(height, int) and isinstance(width, int) and 1 < height <= _MOST_TAPS and 0 < width <= _MOST_TAPS
    )
    return is_small and channels >= _BLOCK and _columns_under(conv, TILE) <= _MOST_COLUMNS


def _columns_under(conv: tk.Conv, pixels: int) -> int:
    return (
        (pixels - 1) * conv.strides[1] + (dims.bounds(views.shape_of(conv.weights)[1])[0] - 1) * conv.dilations[1] + 1
    )


def generate(kernel: Kernel) -> Work:
    return _Dots(kernel).generate()


class _Dots:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build, self.conv = kernel, kernel.build, kernel.formulas.leader(tk.Conv)
        self.x, self.weights = (kernel.formulas.in_memory(operand) for operand in self.conv.operands)
        format = format_named(self.conv.format, self.x.dtype)
        assert format is not None
        self.format, self.lanes = format, lanes_of(INT32, kernel.target)
        self.height, self.taps, _, self.channels = (dims.bounds(size)[0] for size in views.shape_of(self.conv.weights))
        self.x_shape, self.shape = views.shape_of(self.conv.rows), kernel.formulas.domain.shape
        # So many channels are woven at once, and so many words make up a window's column.
        self.chunk = min(kernel.target.vector_bytes, 1 << self.channels.bit_length() - 1)
        self.words = -(-self.height // _WOVEN)
        # A word of a short window has room for the next row's too.
        self.together = 2 if self.height < _WOVEN and self.conv.strides[0] == self.conv.dilations[0] == 1 else 1
        fitting = (pixels for pixels in range(_MOST_COLUMNS // TILE * TILE, 0, -TILE))
        self.strip = next(pixels for pixels in fitting if _columns_under(self.conv, pixels) <= _MOST_COLUMNS)
        self.image, self.filters = (
            self.build.stack(INT32, columns * self.words * self.chunk + self.lanes)
            for columns in (_MOST_COLUMNS, self.taps)
        )

    def generate(self) -> Work:
        batch, height, width, _ = self.shape
        counts = (batch, dims.ceildiv(height, self.together))
        with (
            self.kernel.tasks(dims.product(counts)) as task,
            self.build.loop(-(-self.channels // self.chunk)) as chunks,
        ):
            image, group = map(self.kernel.named, dims.unflatten_index(task, counts), counts)
            row, channel = group * self.together, chunks.index * self.chunk
            # The last chunk steps back, and only its new channels are computed.
            first = dims.minimum(channel, self.channels - self.chunk) if self.channels % self.chunk else channel
            self._weave_filters(first)
            with self.build.loop(dims.ceildiv(width, self.strip)) as strips:
                start = strips.index * self.strip
                count = self.strip if width % self.strip == 0 else dims.minimum(width - start, self.strip)
                self._weave_image((image, row, start, first), count)
                rows = self.together if height % self.together == 0 else dims.minimum(height - row, self.together)
                with self.build.loop(rows) as loop:
                    self._slide((image, row + loop.index, start, first), loop.index, count, channel - first)
        per_vector = self.words * (self.taps + self.conv.strides[1]) + self.kernel.formulas.cost
        return Work(dims.product(counts), self.together * width * -(-self.channels // self.lanes) * per_vector)

    def _source_row(self, row: Dim, tap: int) -> Dim:
        return row * self.conv.strides[0] + tap * self.conv.dilations[0] - self.conv.before[0]

    def _weave_filters(self, channel: Dim) -> None:
        with self.build.loop(self.taps) as loop:
            rows = [self._load(self.weights, (tap, loop.index, 0, channel)) for tap in range(self.height)]
            self._weave(rows, self.filters, loop.index, filler=self.build.constant(0, INT32, rows[0].lanes))

    def _filter_at(self, words: Sequence[Register], row: Dim, lower: Dim) -> list[Register]:
        """For a row of the result, so much `lower` than its task's first. Outside the image the weights are zero."""
        places = [self._source_row(row, tap) for tap in range(self.height)]
        inside = [dims.at_most(0, at) * dims.less(at, self.x_shape[1]) for at in places]
        masks = (
            sum(is_inside * (0xFF << 8 * place) for place, is_inside in enumerate(inside[first : first + _WOVEN]))
            for first in range(0, self.height, _WOVEN)
        )
        kept = [word & self.build.index(mask).convert(INT32) for word, mask in zip(words, masks, strict=True)]
        return kept if lower == 0 else [word << self.build.register(8 * lower, INT32) for word in kept]

    def _weave_image(self, pixel: Shape, count: Dim) -> None:
        (_, height, width, _), stride = self.x_shape, self.conv.strides[1]
        origin, columns = pixel[2] * stride - self.conv.before[1], (count - 1) * stride + _columns_under(self.conv, 1)
        first = self.kernel.named(dims.clamp(-origin, 0, columns))
        last = self.kernel.named(dims.clamp(width * dims.less(0, height) - origin, first, columns))
        wanted = [self._source_row(pixel[1], tap) for tap in range(self.height + self.together - 1)]
        places = [self.kernel.named(dims.maximum(dims.minimum(at, height - 1), 0)) for at in wanted]
        with self.build.loop(_MOST_COLUMNS, start=first, stop=last) as loop:
            rows = [self._load(self.x, (pixel[0], at, origin + loop.index, pixel[3])) for at in places]
            self._weave(rows, self.image, loop.index, filler=rows[-1])
        for begin, end in ((0, first), (last, columns)):
            with self.build.loop(_MOST_COLUMNS, start=begin, stop=end) as loop:
                self.image.store(loop.index * self.words * self.chunk, self._zeros().splat(self.words * self.chunk))

    def _zeros(self) -> Register:
        """Four bytes that each stand for zero."""
        return self.build.constant(((self.conv.zero & 0xFF) * _EACH_BYTE ^ 1 << 31) - (1 << 31), INT32)

    def _load(self, source: Load, index: Shape) -> Register:
        position = apply_map((source.position,), index)[0]
        return self.kernel.buffers[source.tensor].load_as(position, INT32, self.chunk // _WOVEN)

    def _weave(self, rows: Sequence[Register], into: Buffer, column: Dim, filler: Register) -> None:
        for word, first in enumerate(range(0, self.height, _WOVEN)):
            for part, vector in enumerate(_woven([*rows[first:], *[filler] * _WOVEN][:_WOVEN])):
                into.store((column * self.words + word) * self.chunk + part * vector.lanes, vector)

    def _slide(self, pixel: Shape, lower: Dim, count: Dim, skipped: Dim) -> None:
        """The results for `count` pixels from this one on, in the chunk's channels after those that are `skipped`."""
        tiles, rest = count // TILE, 0 if self.shape[2] % TILE == 0 else count % TILE
        last_tiles: tuple[Dim, int] = (1, rest) if isinstance(rest, int) else (rest, 1)

        def vector(offset: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
            def words(memory: Buffer, column: Dim) -> list[Register]:
                starts = ((column * self.words + word) * self.chunk for word in range(self.words))
                return [memory.load_in_order(start + skipped + offset, self.lanes) for start in starts]

            filters = [self._filter_at(words(self.filters, tap), pixel[1], lower) for tap in range(self.taps)]
            initial = self._initial([word for column in filters for word in column])
            for begin, times, size in ((0, tiles, TILE), (tiles * TILE, *last_tiles)):
                if times != 0 and size:
                    with self.build.loop(times) as loop:
                        at = begin + loop.index * size
                        sums = self._sums(partial(words, self.image), filters, at, [initial] * size)
                        store_pixels(self.kernel, (*pixel[:2], pixel[2] + at, pixel[3] + skipped + offset), lanes, sums)
            return carried

        left = self.chunk - skipped
        self.kernel.vector_loop(
            left if self.channels % self.lanes else left // self.lanes * self.lanes, self.lanes, vector
        )

    def _initial(self, filters: Sequence[Register]) -> Register:
        total = self.build.constant(0, INT32, self.lanes)
        for weights in filters if self.conv.zero else ():
            total = self.format.step(self._zeros().splat(self.lanes), weights, total, self.kernel.target)
        return -total if self.conv.zero else total

    def _sums(
        self,
        words: Callable[[Dim], list[Register]],
        filters: Sequence[Sequence[Register]],
        at: Dim,
        sums: list[Register],
    ) -> list[Register]:
        stride, gap = self.conv.strides[1], self.conv.dilations[1]
        meetings = sorted(
            (pixel * stride + tap * gap, pixel, tap) for pixel in range(len(sums)) for tap in range(self.taps)
        )
        loaded: dict[int, list[Register]] = {}
        for column, pixel, tap in meetings:
            if column not in loaded:
                loaded[column] = words(at * stride + column)
            for word, weights in zip(loaded[column], filters[tap], strict=True):
                sums[pixel] = self.format.step(word, weights, sums[pixel], self.kernel.target)
        return sums


def _woven(rows: Sequence[Register]) -> list[Register]:
    """Four vectors of bytes as four of words, each word with one byte of every row, in the order of the channels."""
    count = rows[0].lanes
    blocks = count * _WOVEN // _BLOCK
    # The zips stay within blocks, so each block is first given the channels that must end up in it.
    order = tuple(lane % _WOVEN * blocks + lane // _WOVEN for lane in range(count))
    a, b, c, d = (row.shuffle(row, order) if blocks > 1 else row for row in rows)
    return [word for pair in zip(_zipped(a, b, 8), _zipped(c, d, 8), strict=True) for word in _zipped(*pair, 16)]


def _zipped(left: Register, right: Register, bits: int) -> list[Register]:
    """The lower halves of their blocks, in turns of so many bits, and the upper halves."""
    dtype = DTYPES[f"si{bits}"]
    left, right, size = left.regrouped(dtype), right.regrouped(dtype), _BLOCK // dtype.size
    picks = [lane // size * size + lane % size // 2 + lane % 2 * left.lanes for lane in range(left.lanes)]
    return [left.shuffle(right, tuple(pick + half for pick in picks)).regrouped(INT32) for half in (0, size // 2)]
