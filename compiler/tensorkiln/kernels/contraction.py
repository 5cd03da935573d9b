"""Matrix products and convolutions: a tile of the result stays in registers while the whole depth goes by.

A task is one panel of packed columns against one block of rows. The rows are read where they lie, one element at a
time, so any view of them is free.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels import tiles
from tensorkiln.kernels.formulas import Load
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.point import Point
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import views
from tensorkiln.primitives.definitions import axis_name, axis_symbols

_UNROLL = 4
# An epilogue of more instructions than this runs in a loop of its own, rather than once for each accumulator.
_INLINE_EPILOGUE = 12
# Enough tasks for the threads to share evenly.
_MIN_TASKS = 16
_PREFETCH_TO_L2 = 2

Tile = list[list[Register]]


def generate(kernel: Kernel) -> Work:
    return _Contraction(kernel).generate()


class _Contraction:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build = kernel, kernel.build
        formulas = kernel.formulas
        (a, panels), shape = formulas.first.operands, formulas.domain.shape
        batch_rank, a_shape = formulas.first.attributes["batch_rank"], views.shape_of(a)
        self.panel_count, *_, self.width = views.shape_of(panels)[batch_rank:]
        assert isinstance(self.width, int)
        # The axes of `a` are the result's, but for the depth in place of the columns.
        self.column_axis, self.columns = len(shape) - 1, shape[-1]
        self.a = _as_load(formulas.read(a, axis_symbols(a_shape)))
        self.panels = kernel.buffers[views.beneath(panels)[0]]
        expressions = [self.a.position, *formulas.expressions]
        self.batch = Runs(shape, range(batch_rank), expressions)
        self.rows = Runs(shape, range(batch_rank, self.column_axis), expressions)
        self.depth = Runs(a_shape, range(self.column_axis, len(a_shape)), [self.a.position])
        self.lanes = tiles.lanes_of(self.a.dtype, kernel.target)
        self.vectors: int = self.width // self.lanes
        limit = (
            tiles.MAX_ROWS
            if len(Runs(shape, range(batch_rank, self.column_axis), [self.a.position]).runs) < 2
            else tiles.MAX_SCATTERED_ROWS
        )
        self.height = tiles.tile_rows(self.rows.count, self.vectors, kernel.target, limit)
        self.panel_size = self.depth.count * self.width

    def _tiles_per_block(self) -> Dim:
        """As many rows as stay in the second-level cache while the panels go by, in blocks of even size."""
        tile_count, size = dims.ceildiv(self.rows.count, self.height), self.a.dtype.size
        room = self.kernel.target.l2_bytes // 2
        most = dims.maximum(room // dims.maximum(self.depth.count * size * self.height, 1), 1)
        wanted = dims.ceildiv(_MIN_TASKS, dims.maximum(self.batch.count * self.panel_count, 1))
        blocks = dims.maximum(dims.ceildiv(tile_count, most), wanted if self._weights_fit() else 1)
        return dims.maximum(dims.ceildiv(tile_count, dims.maximum(blocks, 1)), 1)

    def _weights_fit(self) -> bool:
        weights = self.panel_count * self.panel_size * self.a.dtype.size
        return not isinstance(weights, int) or weights <= self.kernel.target.l2_bytes // 4

    def generate(self) -> Work:
        build, height = self.build, self.height
        per_block = self._tiles_per_block()
        blocks = dims.ceildiv(self.rows.count, per_block * height)
        counts = (self.batch.count, blocks, self.panel_count)
        per_block_here, *counts_here = (self._named(size) for size in (per_block, *counts))
        with self.kernel.tasks(dims.product(counts_here)) as task:
            batch, block, panel = map(self._named, dims.unflatten_index(task, counts_here), counts_here)
            self.at, self.panel, self.per_block = self.batch.at(batch), panel, per_block_here
            self.weights = self.panels.offset((batch * self.panel_count + panel) * self.panel_size)
            start = block * per_block_here * height
            left = self._named(dims.minimum(self.rows.count - start, per_block_here * height))
            for rows in self._tile_heights():
                with build.loop(left // rows) as loop:
                    self._tile(start + loop.index * rows, rows, loop.index)
                start, left = self._named(start + left // rows * rows), left % rows
        return Work(
            dims.product(counts),
            per_block * height * self.vectors * (self.depth.count + self.kernel.formulas.cost) // 2,
        )

    def _named(self, value: Dim, extent: Dim = dims.MAX_SIZE) -> Dim:
        """A short symbol for a long expression, computed once."""
        return value if isinstance(value, int) else self.build.symbol(self.build.index(value), extent)

    def _tile_heights(self) -> list[int]:
        """The full tile, and then what takes up the rows left over."""
        count = self.rows.count
        if isinstance(count, int):
            return [rows for rows in (self.height * (count >= self.height), count % self.height) if rows]
        return list(dict.fromkeys([self.height, max(self.height // 3, 1), 1]))

    def _tile(self, first_row: Dim, height: int, number: Dim) -> None:
        rows = [self.at | self.rows.at(first_row + row) for row in range(height)]
        zero = self.build.constant(0, self.a.dtype, self.lanes)
        sums = self._accumulate(rows, 0, {}, 0, number, [zero] * (height * self.vectors))
        tile = [sums[row * self.vectors : (row + 1) * self.vectors] for row in range(height)]
        valid = (
            self.width
            if self.columns % self.width == 0
            else dims.minimum(self.columns - self.panel * self.width, self.width)
        )
        if isinstance(valid, int) and self.kernel.formulas.cost <= _INLINE_EPILOGUE:
            for at, row in zip(rows, tile, strict=True):
                for start in range(0, valid, self.lanes):
                    self._finish(at, start, self.kernel.lanes(self.lanes, valid - start), row[start // self.lanes])
        else:
            self._finish_in_a_loop(first_row, tile, valid)

    def _accumulate(
        self,
        rows: Sequence[dict[str, Dim]],
        level: int,
        at: dict[str, Dim],
        step: Dim,
        number: Dim,
        sums: list[Register],
    ) -> list[Register]:
        """The loops over the depth, of which `level` are open and `step` counts the trips. The last is unrolled."""
        if level == len(self.depth.runs):
            return self._multiply(rows, at, step, number, sums)
        run, extent = self.depth.runs[level], self.depth.extents[level]
        unroll = 1 if level < len(self.depth.runs) - 1 else _UNROLL if len(rows) == self.height else 1

        def advance(position: Dim, sums: list[Register]) -> list[Register]:
            return self._accumulate(rows, level + 1, at | along(run, position), step * extent + position, number, sums)

        if extent // unroll != 0:
            with self.build.loop(extent // unroll, sums) as loop:
                for offset in range(unroll):
                    loop.carried = advance(loop.index * unroll + offset, loop.carried)
            sums = loop.carried
        rest = extent % unroll
        for offset in range(rest if isinstance(rest, int) else 0):
            sums = advance(extent - rest + offset, sums)
        if not isinstance(rest, int):
            with self.build.loop(rest, sums) as loop:
                loop.carried = advance(extent - rest + loop.index, loop.carried)
            sums = loop.carried
        return sums

    def _multiply(
        self, rows: Sequence[dict[str, Dim]], at: dict[str, Dim], step: Dim, number: Dim, sums: list[Register]
    ) -> list[Register]:
        weights = [
            self.weights.load(step * self.width + start, self.lanes) for start in range(0, self.width, self.lanes)
        ]
        if not self._weights_fit() and len(rows) == self.height:
            # Between them, the tiles of a block bring in the next panel, so that its first tile need not wait.
            share = dims.ceildiv(self.width, self.per_block)
            self.weights.prefetch(self.panel_size + (number * self.depth.count + step) * share, _PREFETCH_TO_L2)
        source, position = self.kernel.buffers[self.a.tensor], dims.substitute(self.a.position, at)
        updated = []
        for row in rows:
            element = source.load(dims.substitute(position, row)).splat(self.lanes)
            updated += [element.fma(vector, sums[len(updated) + offset]) for offset, vector in enumerate(weights)]
        return updated

    def _finish(self, row: dict[str, Dim], start: Dim, lanes: Lanes, value: Register) -> None:
        at = row | {axis_name(self.column_axis): self.panel * self.width + start + lanes.symbol}
        Point(self.kernel, at, lanes, {self.kernel.formulas.anchor: value}).store_all()

    def _finish_in_a_loop(self, first_row: Dim, tile: Tile, valid: Dim) -> None:
        spilled = self.build.stack(self.a.dtype, len(tile) * self.width)
        for position, value in enumerate(value for row in tile for value in row):
            spilled.store(position * self.lanes, value)
        with self.build.loop(len(tile)) as loop:
            at = self.at | self.rows.at(first_row + loop.index)

            def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                self._finish(at, start, lanes, spilled.load(loop.index * self.width + start, lanes.count))
                return carried

            self.kernel.vector_loop(valid, self.lanes, vector)


def _as_load(formula: object) -> Load:
    assert isinstance(formula, Load), "a product reads its rows from memory"
    return formula
