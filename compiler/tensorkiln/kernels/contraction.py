"""Matrix products and convolutions.

A task is one panel of packed columns against one block of rows. The rows are read where they lie, one element at a
time, so any view of them is free. A deep panel is taken in slabs that fit the cache.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.blocking import MAX_BLOCK_ROWS, Blocking
from tensorkiln.kernels.expansion import SLAB_STEPS, NarrowSlab
from tensorkiln.kernels.formulas import Load, Lookup
from tensorkiln.kernels.kernel import Kernel, Lanes, Work
from tensorkiln.kernels.planning_sizes import CACHE_LINE, typical
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.prefetching import Coming, Prefetcher
from tensorkiln.kernels.register_tile import RegisterTile, Slab
from tensorkiln.kernels.sparsity import StepLists
from tensorkiln.kernels.step_pairs import LEAST_ROWS, StepPairs
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.definitions import axis_name
from tensorkiln.primitives.graph import tensor_type

# An epilogue of more instructions than this runs in a loop of its own, rather than once for each accumulator.
_INLINE_EPILOGUE = 18
# That loop takes so many vectors at a time.
_MOST_TOGETHER = 4
# Fewer rows than this take as long, since their weights come no faster from the second-level cache.
_ROWS_TO_HIDE_LOADS = 4
# A tile that may be alone has no neighbours to share the prefetching with, and asks this far ahead.
_LINES_AHEAD = 64


def generate(kernel: Kernel) -> Work:
    plan = Blocking(kernel.formulas, kernel.target)
    counts = (plan.batch.count, dims.ceildiv(plan.rows.count, plan.block_tiles * plan.height), plan.panel_count)
    block_tiles, *extents = map(kernel.named, (plan.block_tiles, *counts))
    lists = StepLists.reserve(kernel.build, plan.listed_steps, plan.stretch) if plan.stretch else None
    with kernel.tasks(dims.product(extents)) as number:
        batch, block, panel = map(kernel.named, dims.unflatten_index(number, extents), extents)
        first_row = block * block_tiles * plan.height
        row_count = kernel.named(dims.minimum(plan.rows.count - first_row, block_tiles * plan.height))
        task = _Task(kernel, plan, plan.batch.at(batch), panel, first_row, row_count, block_tiles, lists)
        if lists is not None:
            with kernel.build.when(kernel.is_first_task(number) | kernel.build.index(panel).equal(0)):
                task.list_steps(lists)
        task.write()
    rows = dims.maximum(dims.minimum(plan.block_tiles * plan.height, plan.rows.count), _ROWS_TO_HIDE_LOADS)
    vectors = rows * (plan.width // plan.lanes)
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
    lists: StepLists | None

    def write(self) -> None:
        plan, build = self.plan, self.kernel.build
        heights, room = plan.tile_heights(), min(MAX_BLOCK_ROWS, dims.bounds(plan.rows.count)[1]) * plan.width
        totals = None if len(heights) < 2 and self._waits == 0 and not plan.slab else build.stack(plan.dtype, room)
        with build.loop(plan.slab_count) as slabs:
            self._take_slab(slabs.index, totals)
        if totals is not None:
            first = dims.choose(self._waits, 0, self.row_count // heights[0] * heights[0]) if heights else 0
            self._finish(totals, first)

    @property
    def _waits(self) -> Dim:
        """The last slab's sums go straight from the registers to a short epilogue. Otherwise they wait for a loop.

        So do those of a ragged panel, and of the short tiles at the end, which are not worth their code.
        """
        plan = self.plan
        if self.kernel.formulas.cost > _INLINE_EPILOGUE:
            return 1
        valid = plan.valid_columns(self.panel)
        return 0 if isinstance(valid, int) else dims.less(valid, plan.width)

    def _take_slab(self, slab: Dim, totals: Buffer | None) -> None:
        weights, left, heights = self._weights(slab), self.row_count, self.plan.tile_heights()
        waits = dims.maximum(self._waits, dims.less(slab, self.plan.slab_count - 1))
        pairs = self._sorted_pairs(weights)
        row: Dim = 0
        for height in heights:
            with self.kernel.build.loop(left // height) as loop:
                first = row + loop.index * height
                tile = self._register_tile(weights, first, height, row // heights[0] + loop.index, slab)
                sums = self._sums(replace(tile, pairs=pairs) if height == heights[0] else tile, first, slab, totals)
                self._deliver(sums, first, totals, waits if height == heights[0] else 1)
            row, left = self.kernel.named(row + left // height * height), left % height

    def _sorted_pairs(self, weights: Slab) -> StepPairs | None:
        plan, build, stretch = self.plan, self.kernel.build, self.plan.paired_stretch
        if stretch is None:
            return None
        steps, columns = dims.bounds(plan.slab or plan.depth.count)[0], range(0, plan.width, plan.lanes)
        pairs = StepPairs.reserve(build, steps, stretch, plan.pairs_up_to)
        with build.when(dims.at_most(plan.height, self.row_count)), build.loop(steps // stretch) as loop:
            pairs.after(loop.index).sort(
                lambda step: [weights.vector(loop.index * stretch + step, x, plan) for x in columns],
                plan.format,
                plan.target,
                is_worth_it=dims.at_most(LEAST_ROWS, self.row_count),
            )
        return pairs

    def list_steps(self, lists: StepLists) -> None:
        kernel, plan, stretches = self.kernel, self.plan, self.plan.depth.count // lists.stretch
        height = plan.tile_heights()[0]
        with kernel.build.loop((self.row_count + plan.lists_short_tile * (height - 1)) // height) as tiles:
            rows = [tiles.index * height + offset for offset in range(height)]
            if plan.lists_short_tile:
                rows = [dims.minimum(row, self.row_count - 1) for row in rows]
            starts = list(map(self._start_of, rows))
            with kernel.build.loop(stretches) as loop:
                at = plan.depth.at(loop.index * lists.stretch)
                positions = [dims.substitute(start, at) for start in starts]
                lists.after(tiles.index * stretches + loop.index).fill(
                    kernel.buffers[plan.a.tensor], positions, plan.lanes
                )

    def _start_of(self, row: Dim) -> Dim:
        """Where a row of the block lies, in terms of the depth's symbols."""
        return dims.substitute(self.plan.a.position, self.batch | self.plan.rows_read.at(self.first_row + row))

    def _weights(self, slab: Dim) -> Slab:
        plan = self.plan
        if plan.panels is None:
            return Slab(self._narrow(slab).expand(plan.width, plan.packed_width), [0], plan.width)
        memory, (first, *others) = self.kernel.buffers[plan.panels.tensor], plan.packed(self.panel)
        batch = memory.offset(dims.substitute(plan.panels.position, self.batch), plan.format.weight_lane)
        start = batch.offset(first * plan.panel_stride + slab * (plan.slab or 0) * plan.packed_width)
        apart = [self.kernel.named((other - first) * plan.panel_stride) for other in others]
        return Slab(start, [0, *apart], plan.packed_width)

    def _narrow(self, slab: Dim) -> NarrowSlab:
        assert self.plan.narrow is not None and self.plan.slab is not None
        return NarrowSlab(self.kernel, self.plan.narrow, self.plan.packed(self.panel), slab, self.plan.slab)

    def _point(self, row: Dim, column: Dim, lanes: Lanes, total: Register | None = None) -> Point:
        at = self.batch | self.plan.rows.at(self.first_row + row)
        at |= {axis_name(self.plan.column_axis): self.panel * self.plan.width + column + lanes.symbol}
        return Point(self.kernel, at, lanes, {} if total is None else {self.kernel.formulas.anchor: total})

    def _register_tile(self, weights: Slab, first: Dim, height: int, number: Dim, slab: Dim) -> RegisterTile:
        rows = [self._start_of(first + offset) for offset in range(height)]
        lists = None
        if self.lists is not None and (height == self.plan.tile_heights()[0] or self.plan.lists_short_tile):
            before = number * self.plan.depth.count + slab * (self.plan.slab or 0)
            lists = self.lists.after(before // self.lists.stretch)
        plan, coming = self.plan, self._coming(weights.memory, height, slab)
        steps = plan.slab or plan.depth.count
        prefetcher = Prefetcher(coming, number, self.block_tiles, steps, plan.may_be_alone(height)) if coming else None
        return RegisterTile(plan, self.kernel.buffers[plan.a.tensor], rows, weights, lists, prefetcher)

    def _coming(self, weights: Buffer, height: int, slab: Dim) -> Coming | None:
        plan = self.plan
        if plan.panels is None:
            return None if plan.slab == SLAB_STEPS else self._narrow(slab).next()
        if not plan.streams_weights and not (plan.is_part_of_stream and height < plan.height):
            return None
        if plan.may_be_alone(height):
            ahead: Dim = _LINES_AHEAD // plan.joined * CACHE_LINE // weights.dtype.size
        elif plan.slab and plan.joined > 1:
            size, is_last = plan.slab * plan.packed_width, dims.equal(slab, plan.slab_count - 1)
            ahead = size + is_last * (plan.joined - 1) * plan.panel_stride
        else:
            return Coming(weights, (plan.slab or plan.depth.count) * plan.width, plan.width)
        return Coming(weights, ahead, plan.packed_width, plan.joined, plan.panel_stride)

    def _places(self, first: Dim, count: int) -> list[tuple[Dim, int]]:
        """The row and the column of each of a tile's sums."""
        across = self.plan.width // self.plan.lanes
        return [(first + at // across, at % across * self.plan.lanes) for at in range(count)]

    def _sums(self, tile: RegisterTile, first: Dim, slab: Dim, totals: Buffer | None) -> list[Register]:
        plan, build = self.plan, self.kernel.build
        places = self._places(first, len(tile.rows) * plan.width // plan.lanes)
        zeros = [build.constant(0, plan.dtype, plan.lanes)] * len(places)

        def resumed() -> list[Register]:
            return [totals.load(row * plan.width + column, plan.lanes) for row, column in places] if totals else zeros

        if len(tile.rows) == plan.height:
            self._prefetch_epilogue(first, slab)
        return tile.accumulate(slab, build.branch(slab, resumed, lambda: zeros))

    def _deliver(self, sums: list[Register], first: Dim, totals: Buffer | None, waits: Dim) -> None:
        plan, placed = self.plan, list(zip(self._places(first, len(sums)), sums, strict=True))
        valid = plan.valid_columns(self.panel) if self._waits == 0 else plan.width

        def keep() -> list[Register]:
            assert totals is not None
            for (row, column), total in placed:
                totals.store(row * plan.width + column, total)
            return []

        def finish() -> list[Register]:
            for (row, column), total in placed:
                if dims.less(column, valid) == 1:
                    self._point(row, column, self.kernel.lanes(plan.lanes, valid - column), total).store_all()
            return []

        self.kernel.build.branch(waits, keep, finish)

    def _finish(self, totals: Buffer, first: Dim) -> None:
        plan = self.plan
        with self.kernel.build.loop(self.row_count, start=first, stop=self.row_count) as loop:

            def point(start: Dim, lanes: Lanes) -> Point:
                return self._point(loop.index, start, lanes, totals.load(loop.index * plan.width + start, lanes.count))

            def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                point(start, lanes).store_all()
                return carried

            # Several vectors at a time, since the steps of a long epilogue each wait for the last.
            valid, across = plan.valid_columns(self.panel), plan.width // plan.lanes
            is_long = self.kernel.formulas.cost > _INLINE_EPILOGUE
            if is_long and valid == plan.width and across <= _MOST_TOGETHER:
                lanes = self.kernel.lanes(plan.lanes)
                Point.store_together([point(start, lanes) for start in range(0, plan.width, plan.lanes)])
            else:
                self.kernel.vector_loop(valid, plan.lanes * (1 + (is_long and across % 2 == 0)), vector)

    def _prefetch_epilogue(self, first: Dim, slab: Dim) -> None:
        """Large results and addends come from far away, and can be on their way while the tile is computed."""
        kernel, plan = self.kernel, self.plan
        read = {name for formula in kernel.formulas.all if isinstance(formula, Lookup) for name in formula.names}
        loads = (formula for formula in kernel.formulas.all if isinstance(formula, Load))
        far = [
            load
            for load in loads
            if typical(tensor_type(load.tensor).bytes) > kernel.target.l2_bytes // 4
            and read.isdisjoint(dims.symbols_of(load.position))
        ]
        if far:
            with kernel.build.when(dims.equal(slab, plan.slab_count - 1)), kernel.build.loop(plan.height) as loop:
                for load in far:
                    for column in range(0, plan.width, max(CACHE_LINE // load.dtype.size, plan.lanes)):
                        self._point(first + loop.index, column, Lanes()).prefetch(load)
