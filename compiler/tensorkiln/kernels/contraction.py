"""Matrix products and convolutions: a tile of the result stays in registers while the depth goes by.

A task is one panel of packed columns against one block of rows. The rows are read where they lie, one element at a
time, so any view of them is free. A deep panel is taken in slabs that fit the cache.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT32
from tensorkiln.kernels import dots, expansion, tiles
from tensorkiln.kernels.formulas import Load
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.point import Point
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import views
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.graph import tensor_type

K = lambda n, d: int(os.environ.get(n, d))
_UNROLL = K("UN", 4)
# An epilogue of more instructions than this runs in a loop of its own, rather than once for each accumulator.
_INLINE_EPILOGUE = K("INL", 12)
# Enough tasks for the threads to share evenly.
_MIN_TASKS = 16
# Bounds the stack memory for a block's sums.
_MAX_BLOCK_ROWS = 256
_TO_L2 = 2

Symbols = dict[str, Dim]


def generate(kernel: Kernel) -> Work:
    return _Contraction(kernel).generate()


@dataclass(frozen=True)
class _Task:
    batch: Symbols
    panel: Dim
    first_row: Dim
    row_count: Dim
    tile_count: Dim
    valid_columns: Dim


class _Contraction:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build, self.target = kernel, kernel.build, kernel.target
        formulas = kernel.formulas
        (a, panels), shape, attributes = formulas.first.operands, formulas.domain.shape, formulas.first.attributes
        self.dtype, self.instruction = formulas.anchor.dtype, attributes.get("instruction")
        # Small integers come a word at a time, along a last axis of their own.
        grouped, batch_rank = int(self.instruction is not None), attributes["batch_rank"]
        a_shape, panels_shape = (views.shape_of(x)[: tensor_type(x).rank - grouped] for x in (a, panels))
        self.panel_count, self.width = panels_shape[batch_rank], dims.bounds(panels_shape[-1])[0]
        self.column_axis, self.columns = len(shape) - 1, shape[-1]
        # The axes of `a` are the result's, but for the depth in place of the columns.
        self.a = formulas.in_memory(a, (*axis_symbols(a_shape), *[0] * grouped))
        batch_index = (*formulas.domain.index[:batch_rank], *[0] * (tensor_type(panels).rank - batch_rank))
        first = formulas.read(panels, batch_index)
        self.panels = first if isinstance(first, Load) else None
        self.narrow = None if self.panels else formulas.read(panels, axis_symbols(panels_shape))
        expressions, row_axes = [self.a.position, *formulas.expressions], range(batch_rank, self.column_axis)
        self.batch = Runs(shape, range(batch_rank), [*first.expressions, *expressions])
        self.rows = Runs(shape, row_axes, expressions)
        self.depth = Runs(a_shape, range(self.column_axis, len(a_shape)), [self.a.position])
        self.lanes = tiles.lanes_of(self.dtype, self.target)
        self.vectors = self.width // self.lanes
        limit = tiles.MAX_ROWS if len(Runs(shape, row_axes, [self.a.position]).runs) < 2 else tiles.MAX_SCATTERED_ROWS
        self.height = tiles.tile_rows(
            self.rows.count, self.vectors, self.target, limit, dots.registers_for(self.instruction)
        )
        self.panel_size = self.depth.count * self.width
        self.weights_are_cached = (
            tiles.typical(self.batch.count * self.panel_count * self.panel_size) * self.dtype.size
            <= self.target.l2_bytes // 4
        )
        self.slab = self._choose_slab()
        self.finishes_inline = (
            self.slab is None
            and formulas.cost <= _INLINE_EPILOGUE
            and isinstance(self._valid_columns(dims.index_symbol("d0", self.panel_count)), int)
        )

    def _valid_columns(self, panel: Dim) -> Dim:
        return (
            self.width
            if self.columns % self.width == 0
            else dims.minimum(self.columns - panel * self.width, self.width)
        )

    def _choose_slab(self) -> int | None:
        """How many steps of the innermost depth axis to take at a time, or None for the whole depth."""
        extent, step_bytes = (self.depth.extents or [1])[-1], self.width * self.dtype.size
        if self.narrow is not None:
            return expansion.SLAB_STEPS
        if not isinstance(extent, int) or dims.at_most(self.rows.count, self.height) == 1:
            return None
        if tiles.typical(self.depth.count) * step_bytes <= K("WHOLE", 128) * 1024:
            return None
        most = K("SLAB", 64) * 1024 // step_bytes
        return next((steps for steps in range(min(most, extent), most // 4, -1) if extent % steps == 0), None)

    def _tiles_per_block(self) -> Dim:
        """Small weights stay cached while a few rows go by. Large ones go by once for as many rows as stay cached."""
        tile_count = dims.ceildiv(self.rows.count, self.height)
        source = tiles.typical(tensor_type(self.a.tensor).bytes) // max(
            tiles.typical(self.batch.count * self.rows.count), 1
        )
        row_bytes = max(min(source, tiles.typical(self.depth.count) * self.dtype.size), 1)
        is_small = tiles.typical(self.panel_count * self.panel_size) * self.dtype.size <= self.target.l2_bytes // 4
        room = K("SMALL", 16) * 1024 if is_small else K("ROOM", 512) * 1024
        most = max(min(room // row_bytes, _MAX_BLOCK_ROWS) // self.height, 1 if is_small else K("LEAST", 8))
        wanted = dims.ceildiv(_MIN_TASKS, dims.maximum(self.batch.count * self.panel_count, 1)) if is_small else 1
        blocks = dims.maximum(dims.maximum(dims.ceildiv(tile_count, most), wanted), 1)
        return dims.maximum(dims.ceildiv(tile_count, blocks), 1)

    def generate(self) -> Work:
        tile_count = self._tiles_per_block()
        counts = (self.batch.count, dims.ceildiv(self.rows.count, tile_count * self.height), self.panel_count)
        per_block, *named_counts = map(self._named, (tile_count, *counts))
        with self.kernel.tasks(dims.product(named_counts)) as number:
            batch, block, panel = map(self._named, dims.unflatten_index(number, named_counts), named_counts)
            at, first_row = self.batch.at(batch), block * per_block * self.height
            row_count = self._named(dims.minimum(self.rows.count - first_row, per_block * self.height))
            self._run(_Task(at, panel, first_row, row_count, per_block, self._valid_columns(panel)))
        steps = self.depth.count + self.kernel.formulas.cost
        return Work(
            dims.product(counts), dims.minimum(tile_count * self.height, self.rows.count) * self.vectors * steps // 2
        )

    def _named(self, value: Dim, extent: Dim = dims.MAX_SIZE) -> Dim:
        """A short symbol for a long expression, computed once."""
        return value if isinstance(value, int) or extent == 1 else self.build.symbol(self.build.index(value), extent)

    def _run(self, task: _Task) -> None:
        totals = (
            None
            if self.finishes_inline
            else self.build.stack(self.dtype, min(_MAX_BLOCK_ROWS, dims.bounds(self.rows.count)[1]) * self.width)
        )
        with self.build.loop(1 if self.slab is None else self.depth.count // self.slab) as slabs:
            weights = self._weights(task, slabs.index)
            row: Dim = 0
            left = task.row_count
            for height in self._tile_heights():
                with self.build.loop(left // height) as loop:
                    self._tile(task, weights, row + loop.index * height, height, slabs.index, loop.index, totals)
                row, left = self._named(row + left // height * height), left % height
        if totals is not None:
            with self.build.loop(task.row_count) as loop:

                def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                    self._point(
                        task, loop.index, start, lanes, totals.load(loop.index * self.width + start, lanes.count)
                    ).store_all()
                    return carried

                self.kernel.vector_loop(task.valid_columns, self.lanes, vector)

    def _weights(self, task: _Task, slab: Dim) -> Buffer:
        """Where a slab of the task's panel starts."""
        if self.panels is None:
            assert self.narrow is not None
            return expansion.expand_slab(self.kernel, self.narrow, task.panel, slab, self.width)
        batch = self.kernel.buffers[self.panels.tensor].offset(
            dims.substitute(self.panels.position, task.batch), self.dtype
        )
        return batch.offset(task.panel * self.panel_size + slab * (self.slab or 0) * self.width)

    def _tile_heights(self) -> list[int]:
        """The full tile, and then what takes up the rows left over."""
        count = self.rows.count
        if isinstance(count, int):
            return [rows for rows in (self.height * (count >= self.height), count % self.height) if rows]
        return list(dict.fromkeys([self.height, max(self.height // 3, 1), 1]))

    def _point(self, task: _Task, row: Dim, column: Dim, lanes: Lanes, value: Register | None = None) -> Point:
        at = task.batch | self.rows.at(task.first_row + row)
        at[axis_name(self.column_axis)] = task.panel * self.width + column + lanes.symbol
        return Point(self.kernel, at, lanes, {} if value is None else {self.kernel.formulas.anchor: value})

    def _tile(
        self, task: _Task, weights: Buffer, row: Dim, height: int, slab: Dim, number: Dim, totals: Buffer | None
    ) -> None:
        places = [(row + offset, column) for offset in range(height) for column in range(0, self.width, self.lanes)]
        rows = [
            dims.substitute(self.a.position, task.batch | self.rows.at(task.first_row + row + at))
            for at in range(height)
        ]
        sums = [self.build.constant(0, self.dtype, self.lanes)] * len(places)
        if totals is not None:
            resume = lambda: [totals.load(at * self.width + column, self.lanes) for at, column in places]  # noqa: E731
            sums = self.build.branch(slab, resume, lambda: sums)
        if height == self.height and K("PFE", 1):
            self._prefetch_epilogue(task, places, slab)
        sums = _Depth(self, task, weights, rows, number).sweep(slab, sums)
        for (at, column), total in zip(places, sums, strict=True):
            if totals is not None:
                totals.store(at * self.width + column, total)
            elif dims.less(column, task.valid_columns) == 1:
                self._point(
                    task, at, column, self.kernel.lanes(self.lanes, task.valid_columns - column), total
                ).store_all()

    def _prefetch_epilogue(self, task: _Task, places: Sequence[tuple[Dim, int]], slab: Dim) -> None:
        """Large results and addends come from far away, and can be on their way while the tile is computed."""
        far = [
            formula
            for formula in self.kernel.formulas.all
            if isinstance(formula, Load)
            and tiles.typical(tensor_type(formula.tensor).bytes) > self.target.l2_bytes // K("FAR", 2)
        ]
        if far:
            with self.build.when(dims.equal(slab, 0)), self.build.loop(len(places) // self.vectors) as loop:
                for load in far:
                    for column in range(0, self.width, max(tiles.CACHE_LINE // load.dtype.size, self.lanes)):
                        position = self._point(task, places[0][0] + loop.index, column, Lanes()).place(load.position)
                        self.kernel.buffers[load.tensor].prefetch(position, K("PFL", _TO_L2))


@dataclass(frozen=True)
class _Depth:
    """The loops over the depth, for the tile whose rows start at the positions `rows`."""

    product: _Contraction
    task: _Task
    weights: Buffer
    rows: Sequence[Dim]
    number: Dim

    def sweep(self, slab: Dim, sums: list[Register]) -> list[Register]:
        depth, steps = self.product.depth, self.product.slab
        if steps is None:
            return self._loops(list(zip(depth.runs, depth.extents, strict=True)), {}, 0, 0, sums)
        *outer, part = dims.unflatten_index(slab, [*depth.extents[:-1], depth.extents[-1] // steps])
        at = {
            name: value
            for run, place in zip(depth.runs, outer, strict=False)
            for name, value in along(run, place).items()
        }
        return self._loops([(depth.runs[-1], steps)], at, part * steps, 0, sums)

    def _loops(
        self, axes: list[tuple[list[int], Dim]], at: Symbols, origin: Dim, step: Dim, sums: list[Register]
    ) -> list[Register]:
        """`step` counts the trips of the loops that are open. The innermost is unrolled."""
        if not axes:
            return self._multiply(at, step, sums)
        (run, extent), *inner = axes
        build, unroll = self.product.build, _UNROLL if not inner and len(self.rows) == self.product.height else 1

        def advance(position: Dim, sums: list[Register]) -> list[Register]:
            return self._loops(inner, at | along(run, origin + position), 0, step * extent + position, sums)

        if isinstance(extent, int) and extent % unroll:
            unroll = next(factor for factor in (3, 2, 1) if extent % factor == 0 and factor < unroll)
        if extent // unroll != 0:
            with build.loop(extent // unroll, sums) as loop:
                for offset in range(unroll):
                    loop.carried = advance(loop.index * unroll + offset, loop.carried)
            sums = loop.carried
        if extent % unroll != 0:
            with build.loop(extent % unroll, sums) as loop:
                loop.carried = advance(extent - extent % unroll + loop.index, loop.carried)
            sums = loop.carried
        return sums

    def _multiply(self, at: Symbols, step: Dim, sums: list[Register]) -> list[Register]:
        product, weights = self.product, self.weights
        vectors = [
            weights.load(step * product.width + start, product.lanes)
            for start in range(0, product.width, product.lanes)
        ]
        if product.panels and not product.weights_are_cached and len(self.rows) == product.height:
            self._prefetch_weights(step)
        source, updated = product.kernel.buffers[product.a.tensor], []
        for row in self.rows:
            position = dims.substitute(row, at)
            element = source.load(position) if product.instruction is None else source.load_as(position, INT32)
            for vector in vectors:
                updated.append(
                    dots.multiply_add(product.instruction, element.splat(product.lanes), vector, sums[len(updated)])
                )
        return updated

    def _prefetch_weights(self, step: Dim) -> None:
        """Between them, a block's tiles bring in the next slab, so that its first tile need not wait."""
        product, line = self.product, tiles.CACHE_LINE // self.product.dtype.size
        steps = product.slab or product.depth.count
        share = dims.ceildiv(product.width, self.task.tile_count)
        start = steps * product.width + (self.number * steps + step) * share
        if dims.at_most(product.rows.count, product.height) == 1:
            start = step * product.width + K("AHEAD", 512)
        for offset in range(0, share if isinstance(share, int) else 1, line):
            self.weights.prefetch(start + offset, _TO_L2)
