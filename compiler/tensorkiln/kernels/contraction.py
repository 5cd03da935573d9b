"""Matrix products and convolutions.

A task is one panel of packed columns against one block of rows. The rows are read where they lie, one element at a
time, so any view of them is free. A deep panel is taken in slabs that fit the cache.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels import expansion
from tensorkiln.kernels.blocking import MAX_BLOCK_ROWS, Blocking
from tensorkiln.kernels.formulas import Load, Lookup
from tensorkiln.kernels.kernel import Kernel, Lanes, Work
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.register_tile import RegisterTile
from tensorkiln.kernels.tiles import CACHE_LINE, typical
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.definitions import axis_name
from tensorkiln.primitives.graph import tensor_type

# An epilogue of more instructions than this runs in a loop of its own, rather than once for each accumulator.
_INLINE_EPILOGUE = 12


def generate(kernel: Kernel) -> Work:
    plan = Blocking(kernel.formulas, kernel.target)
    counts = (plan.batch.count, dims.ceildiv(plan.rows.count, plan.block_tiles * plan.height), plan.panel_count)
    block_tiles, *extents = map(kernel.named, (plan.block_tiles, *counts))
    with kernel.tasks(dims.product(extents)) as number:
        batch, block, panel = map(kernel.named, dims.unflatten_index(number, extents), extents)
        first_row = block * block_tiles * plan.height
        row_count = kernel.named(dims.minimum(plan.rows.count - first_row, block_tiles * plan.height))
        _Task(kernel, plan, plan.batch.at(batch), panel, first_row, row_count, block_tiles).write()
    vectors = dims.minimum(plan.block_tiles * plan.height, plan.rows.count) * (plan.width // plan.lanes)
    return Work(dims.product(counts), vectors * (plan.depth.count + kernel.formulas.cost) // 2)


@dataclass(frozen=True)
class _Task:
    kernel: Kernel
    plan: Blocking
    batch: dict[str, Dim]
    panel: Dim
    first_row: Dim
    row_count: Dim
    block_tiles: Dim

    def write(self) -> None:
        """Sums go straight from the registers to a short epilogue. Otherwise they wait in `totals`."""
        kernel, plan, build = self.kernel, self.plan, self.kernel.build
        is_short = kernel.formulas.cost <= _INLINE_EPILOGUE and isinstance(plan.valid_columns(self.panel), int)
        most_rows = min(MAX_BLOCK_ROWS, dims.bounds(plan.rows.count)[1])
        totals = None if is_short and plan.slab is None else build.stack(plan.dtype, most_rows * plan.width)
        with build.loop(1 if plan.slab is None else plan.depth.count // plan.slab) as slabs:
            weights, left = self._weights(slabs.index), self.row_count
            row: Dim = 0
            for height in plan.tile_heights():
                with build.loop(left // height) as loop:
                    first = row + loop.index * height
                    self._tile(self._register_tile(weights, first, height, loop.index), first, slabs.index, totals)
                row, left = kernel.named(row + left // height * height), left % height
        if totals is not None:
            self._finish(totals)

    def _weights(self, slab: Dim) -> Buffer:
        """Where a slab of the panel starts."""
        plan = self.plan
        if plan.panels is None:
            assert plan.narrow is not None
            return expansion.expand_slab(self.kernel, plan.narrow, self.panel, slab, plan.width)
        memory = self.kernel.buffers[plan.panels.tensor]
        batch = memory.offset(dims.substitute(plan.panels.position, self.batch), plan.dtype)
        return batch.offset(self.panel * plan.panel_size + slab * (plan.slab or 0) * plan.width)

    def _at(self, row: Dim) -> dict[str, Dim]:
        return self.batch | self.plan.rows.at(self.first_row + row)

    def _point(self, row: Dim, column: Dim, lanes: Lanes, total: Register | None = None) -> Point:
        at = self._at(row) | {axis_name(self.plan.column_axis): self.panel * self.plan.width + column + lanes.symbol}
        return Point(self.kernel, at, lanes, {} if total is None else {self.kernel.formulas.anchor: total})

    def _register_tile(self, weights: Buffer, first: Dim, height: int, number: Dim) -> RegisterTile:
        a = self.plan.a
        rows = [dims.substitute(a.position, self._at(first + offset)) for offset in range(height)]
        return RegisterTile(self.plan, self.kernel.buffers[a.tensor], rows, weights, number, self.block_tiles)

    def _tile(self, tile: RegisterTile, first: Dim, slab: Dim, totals: Buffer | None) -> None:
        plan, build, valid = self.plan, self.kernel.build, self.plan.valid_columns(self.panel)
        places = [(first + row, column) for row in range(len(tile.rows)) for column in range(0, plan.width, plan.lanes)]
        zeros = [build.constant(0, plan.dtype, plan.lanes)] * len(places)

        def resumed() -> list[Register]:
            return [totals.load(row * plan.width + column, plan.lanes) for row, column in places] if totals else zeros

        if len(tile.rows) == plan.height:
            self._prefetch_epilogue(first, slab)
        sums = tile.accumulate(slab, build.branch(slab, resumed, lambda: zeros))
        for (row, column), total in zip(places, sums, strict=True):
            if totals is not None:
                totals.store(row * plan.width + column, total)
            elif dims.less(column, valid) == 1:
                self._point(row, column, self.kernel.lanes(plan.lanes, valid - column), total).store_all()

    def _finish(self, totals: Buffer) -> None:
        with self.kernel.build.loop(self.row_count) as loop:

            def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                total = totals.load(loop.index * self.plan.width + start, lanes.count)
                self._point(loop.index, start, lanes, total).store_all()
                return carried

            self.kernel.vector_loop(self.plan.valid_columns(self.panel), self.plan.lanes, vector)

    def _prefetch_epilogue(self, first: Dim, slab: Dim) -> None:
        """Large results and addends come from far away, and can be on their way while the tile is computed."""
        kernel, plan = self.kernel, self.plan
        read = {name for formula in kernel.formulas.all if isinstance(formula, Lookup) for name in formula.names}
        loads = (formula for formula in kernel.formulas.all if isinstance(formula, Load))
        far = [
            load
            for load in loads
            if typical(tensor_type(load.tensor).bytes) > kernel.target.l2_bytes
            and read.isdisjoint(dims.symbols_of(load.position))
        ]
        if far:
            with kernel.build.when(dims.equal(slab, 0)), kernel.build.loop(plan.height) as loop:
                for load in far:
                    for column in range(0, plan.width, max(CACHE_LINE // load.dtype.size, plan.lanes)):
                        point = self._point(first + loop.index, column, Lanes())
                        kernel.buffers[load.tensor].prefetch(point.place(load.position))
