"""Products of fewer columns than a vector has lanes, such as a network's last convolution.

Their panels are one column wide, so the vectors lie along the depth, and each sum ends by adding up its lanes.
"""

from __future__ import annotations

from tensorkiln.formats import plain
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.planning_sizes import lanes_of
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.register_shapes import MAX_SCATTERED_ROWS
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols

# In multiply-adds: a ragged vector, and the sum across a result's lanes with its store.
_PER_RAGGED, _PER_RESULT = 3, 10
_WORTHWHILE = 0.8

Symbols = dict[str, Dim]


def pays(columns: Dim, depth: Dim, stretch: Dim, lanes: int, speed: float = 1) -> bool:
    """Against a step for each element of the `depth`, in a format of that `speed`. A `stretch` of it is contiguous."""
    if not (isinstance(columns, int) and isinstance(depth, int) and isinstance(stretch, int)) or 0 in (columns, depth):
        return False
    steps = depth // stretch * (stretch // lanes + _PER_RAGGED * (stretch % lanes > 0))
    return columns * (steps + _PER_RESULT) * speed < _WORTHWHILE * depth


def leads(kernel: Kernel) -> bool:
    product = kernel.formulas.leader(tk.Contract)
    return product.format is None and views.shape_of(product.weights)[-1] == 1


def generate(kernel: Kernel) -> Work:
    return _DotProducts(kernel).generate()


class _DotProducts:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build, formulas = kernel, kernel.build, kernel.formulas
        product, shape = formulas.leader(tk.Contract), formulas.domain.shape
        a_shape, self.column_axis = views.shape_of(product.rows), len(shape) - 1
        index, self.dtype = axis_symbols(a_shape), formulas.anchor.dtype
        self.a = formulas.in_memory(product.rows)
        self.columns = [
            formulas.in_memory(product.weights, (*index[: product.batch_rank], column, *index[self.column_axis :], 0))
            for column in range(dims.bounds(shape[-1])[0])
        ]
        positions = [load.position for load in (self.a, *self.columns)]
        # The rows of a tile have their weights in common.
        self.batch, self.rows = (
            Runs(shape, axes, [*positions, *formulas.expressions])
            for axes in (range(product.batch_rank), range(product.batch_rank, self.column_axis))
        )
        self.depth = Runs(a_shape, range(self.column_axis, len(a_shape)), positions)
        (self.row_run, self.row_count), (self.last_run, self.stretch) = self.rows.pop(), self.depth.pop()
        self.lanes, across = lanes_of(self.dtype, kernel.target), len(self.columns)
        # As in a register tile, the shorter side is held while the other goes by.
        room = kernel.target.vector_registers - 1 - plain(self.dtype).spare_registers(kernel.target)
        heights = range(1, min(MAX_SCATTERED_ROWS, dims.bounds(self.row_count)[1]) + 1)
        self.height = max((rows for rows in heights if rows * across + min(rows, across) <= room), default=1)

    def generate(self) -> Work:
        kernel, span, across = self.kernel, self.height * self.lanes, len(self.columns)
        counts = (self.batch.count, self.rows.count, dims.ceildiv(self.row_count, span))
        totals = self.build.stack(self.dtype, across * span)
        with kernel.tasks(dims.product(counts)) as task:
            batch, line, piece = map(kernel.named, dims.unflatten_index(task, counts), counts)
            at, first = kernel.named_axes(self.batch.at(batch) | self.rows.at(line)), piece * span
            count = kernel.named(dims.minimum(self.row_count - first, span))
            with self.build.loop(dims.ceildiv(count, self.height)) as tiles:
                rows = [tiles.index * self.height + offset for offset in range(self.height)]
                # Past the end, the last row is taken again.
                starts = [at | along(self.row_run, kernel.named(first + dims.minimum(x, count - 1))) for x in rows]
                zeros = [self.build.constant(0, self.dtype, self.lanes)] * (self.height * across)
                for place, total in enumerate(self._sums(starts, 0, {}, zeros)):
                    totals[place // self.height * span + rows[place % self.height]] = total.across(Register.__add__)
            with self.build.loop(across) as column:

                def finish(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                    place = along(self.row_run, first + start + lanes.symbol) | {
                        axis_name(self.column_axis): column.index
                    }
                    total = totals.load(column.index * span + start, lanes.count)
                    Point(kernel, at | place, lanes, {kernel.formulas.anchor: total}).store_all()
                    return carried

                kernel.vector_loop(count, self.lanes, finish)
        steps = self.depth.count * dims.ceildiv(self.stretch, self.lanes) + _PER_RESULT
        return Work(dims.product(counts), dims.minimum(self.row_count, span) * across * steps // 2)

    def _sums(self, rows: list[Symbols], level: int, at: Symbols, sums: list[Register]) -> list[Register]:
        """They lie column by column."""
        if level < len(self.depth.runs):
            with self.build.loop(self.depth.extents[level], sums) as loop:
                loop.carried = self._sums(rows, level + 1, at | along(self.depth.runs[level], loop.index), loop.carried)
            return loop.carried

        def step(start: Dim, lanes: Lanes, sums: list[Register]) -> list[Register]:
            points = [Point(self.kernel, row | at | along(self.last_run, start + lanes.symbol), lanes) for row in rows]
            places, updated = [divmod(place, len(rows)) for place in range(len(sums))], list(sums)
            for column, row in places if len(rows) < len(self.columns) else sorted(places, key=lambda x: x[1]):
                place = column * len(rows) + row
                x, weights = (
                    at.masked(at.value(load), 0)
                    for at, load in ((points[row], self.a), (points[0], self.columns[column]))
                )
                updated[place] = x.fma(weights, sums[place])
            return updated

        return self.kernel.vector_loop(self.stretch, self.lanes, step, sums)
