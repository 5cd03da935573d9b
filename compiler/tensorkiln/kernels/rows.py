"""Elementwise work and reductions: maps, softmax, normalisations and pools.

The vectors lie along the last axis, whether it is reduced or kept.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels import transposition
from tensorkiln.kernels.formulas import Formula, Reduction
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.stages import Stage, plan_stages
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.elementwise import REDUCERS
from tensorkiln.primitives.evaluator import identity_of

# A long row is cut into tasks of this many vectors, so that threads can share it.
_TASK_VECTORS = 256
# Short rows go through each pass together, up to this many rows or elements. One row's sum across its lanes then
# overlaps the next row's work, and they are all still in the nearest cache for the next pass.
_BLOCK_ROWS, _BLOCK_ELEMENTS = 8, 2048
# So many instructions wait for one another long enough to need four vectors at a time, even in a short row.
_LONG_CHAIN = 20
_LONG_RUN = 4 * _BLOCK_ROWS
# Loops over a window of so few would take longer than its sums.
_FEW_TAPS = 9

Symbols = dict[str, Dim]
Totals = Mapping[Formula, Register]


def generate(kernel: Kernel) -> Work:
    axis = transposition.contiguous_axis(kernel)
    if axis is not None:
        return transposition.generate(kernel, axis)
    rows = _Rows(kernel)
    return rows.reduce_along_lanes() if rows.reduces_lanes else rows.keep_lanes()


class _Rows:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.build = kernel, kernel.build
        formulas, domain = kernel.formulas, kernel.formulas.domain
        self.stages, self.row_results = plan_stages(formulas)
        kept = [axis for axis in range(len(domain.shape)) if axis not in domain.reduced]
        self.outer = Runs(domain.shape, kept, formulas.expressions)
        self.inner = Runs(domain.shape, domain.reduced, formulas.expressions)
        self.reduces_lanes = bool(self.inner.runs) and self.inner.runs[-1] > (self.outer.runs or [[]])[-1]
        self.run, self.extent = (self.inner if self.reduces_lanes else self.outer).pop()
        taps = self.inner.count
        self.is_unrolled = not self.reduces_lanes and isinstance(taps, int) and taps <= _FEW_TAPS
        self.width = self._choose_width()
        self.vector_cost = formulas.cost * self.inner.count * max(self.width * 4 // kernel.target.vector_bytes, 1)

    def _choose_width(self) -> int:
        """A reduction takes several registers at a time, so that its additions need not wait for one another."""
        formulas, extent = self.kernel.formulas, self.extent
        width = self.kernel.target.vector_bytes // min(max(formula.dtype.size for formula in formulas.all), 4)
        if not isinstance(extent, int):
            return width * (1 if not self.reduces_lanes else 4 if formulas.cost > _LONG_CHAIN else 2)
        for unroll in (4, 2) if formulas.domain.reduced else ():
            if extent % (unroll * width) == 0 or extent >= 8 * unroll * width:
                return unroll * width
        return min(width, 1 << max(extent - 1, 0).bit_length())

    def keep_lanes(self) -> Work:
        """Each lane is a row of its own."""
        span = self.width * max(_TASK_VECTORS // max(typical(self.inner.count), 1), 1)
        # Short rows go together along one run, so that they are found without dividing.
        is_short = bool(self.outer.runs) and dims.at_most(self.extent * _BLOCK_ROWS, span) == 1
        run, count = self.outer.pop() if is_short else ([], 1)
        block = max(min(span // max(typical(self.extent), self.width), dims.bounds(count)[1]), 1)
        counts = (self.outer.count, dims.ceildiv(count, block), dims.ceildiv(self.extent, span))
        with self.kernel.tasks(dims.product(counts)) as task:
            line, part, piece = dims.unflatten_index(task, counts)
            line_at = self.kernel.named_axes(self.outer.at(line)) if is_short else self.outer.at(line)
            first = self.kernel.named(part * block)
            with self.build.loop(block if count % block == 0 else dims.minimum(count - first, block)) as loop:

                def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                    at = line_at | along(run, first + loop.index) | along(self.run, piece * span + start + lanes.symbol)
                    totals: dict[Formula, Register] = {}
                    for stage in self.stages:
                        totals |= self._pass(stage, at, lanes, totals)
                    self._finish(at, lanes, totals)
                    return carried

                length = span if self.extent % span == 0 else dims.minimum(self.extent - piece * span, span)
                self.kernel.vector_loop(self.extent if is_short else length, self.width, vector)
        vectors = block * dims.ceildiv(dims.minimum(self.extent, span), self.width)
        return Work(dims.product(counts), self.vector_cost * vectors)

    def reduce_along_lanes(self) -> Work:
        fitting = min(_BLOCK_ELEMENTS // max(typical(self.inner.count * self.extent), 1), _BLOCK_ROWS)
        # A block lies along one run, unless that is short, so that its rows are found without dividing.
        is_long = bool(self.outer.runs) and typical(self.outer.extents[-1]) >= _LONG_RUN
        run, count = self.outer.pop() if is_long else ([], self.outer.count)
        block = max(min(fitting, dims.bounds(count)[1]), 1)
        counts = (self.outer.count if is_long else 1, dims.ceildiv(count, block))
        saved: dict[Formula, Buffer] = {}
        with self.kernel.tasks(dims.product(counts)) as task:
            line, piece = map(self.kernel.named, dims.unflatten_index(task, counts), counts)
            start = self.kernel.named_axes(self.outer.at(line)) if is_long else {}
            for stage in [*self.stages, *([None] if self.row_results else [])]:
                with self.build.loop(
                    block if count % block == 0 else dims.minimum(count - piece * block, block)
                ) as loop:
                    row = piece * block + loop.index
                    at = start | (along(run, row) if is_long else self.outer.at(row))
                    totals = {reduction: cells[loop.index] for reduction, cells in saved.items()}
                    if stage is None:
                        self._finish(at, Lanes(), totals)
                        continue
                    for reduction, total in self._pass(stage, at, Lanes(), totals).items():
                        saved[reduction] = self.build.stack(reduction.dtype, _BLOCK_ROWS)
                        saved[reduction][loop.index] = total
        return Work(dims.product(counts), block * self.vector_cost * dims.ceildiv(self.extent, self.width))

    def _finish(self, at: Symbols, lanes: Lanes, totals: Totals) -> None:
        Point(self.kernel, at, lanes, totals).store_all(self.row_results)

    def _pass(self, stage: Stage, at: Symbols, lanes: Lanes, totals: Totals) -> dict[Formula, Register]:
        """One pass over the reduced axes. Gives the totals of its reductions."""

        def step(at: Symbols, lanes: Lanes, sums: list[Register]) -> list[Register]:
            point = Point(self.kernel, at, lanes, {**totals, **stage.reloads})
            terms = [point.masked(point.value(x.operands[0]), _identity(x)) for x in stage.reductions]
            point.store_all(stage.writes)
            return [_combiner(x)(total, term) for x, total, term in zip(stage.reductions, sums, terms, strict=True)]

        def sweep(depth: int, at: Symbols, sums: list[Register]) -> list[Register]:
            if depth < len(self.inner.runs) and self.is_unrolled:
                for position in range(typical(self.inner.extents[depth])):
                    sums = sweep(depth + 1, at | along(self.inner.runs[depth], position), sums)
                return sums
            if depth < len(self.inner.runs):
                with self.build.loop(self.inner.extents[depth], sums) as loop:
                    loop.carried = sweep(depth + 1, at | along(self.inner.runs[depth], loop.index), loop.carried)
                return loop.carried
            if not self.reduces_lanes:
                return step(at, lanes, sums)
            return self.kernel.vector_loop(
                self.extent,
                self.width,
                lambda start, lanes, sums: step(at | along(self.run, start + lanes.symbol), lanes, sums),
                sums,
            )

        width = self.width if self.reduces_lanes else lanes.count
        sums = sweep(0, at, [self.build.constant(_identity(x), x.dtype, width) for x in stage.reductions])
        pairs = zip(stage.reductions, sums, strict=True)
        return {x: total.across(_combiner(x)) if self.reduces_lanes else total for x, total in pairs}


def _identity(reduction: Reduction) -> float:
    return identity_of(reduction.combine, reduction.dtype)


def _combiner(reduction: Reduction) -> Callable[..., Register]:
    return REDUCERS[reduction.combine].emit
