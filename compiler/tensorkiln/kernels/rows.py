"""Elementwise work and reductions: maps, softmax, normalisations and pools.

The vectors lie along the last axis, whether it is reduced or kept. Reductions that wait for one another take a pass
each over a row, which is then in the nearest cache.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.formulas import Apply, Formula, Load, Reduction, Store, walk
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.point import Point
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.elementwise import ELEMENTWISE
from tensorkiln.primitives.evaluator import identity_of

# A long row is cut into tasks of this many vectors, so that threads can share it.
_TASK_VECTORS = 256
# A value that costs more instructions than this is stored for a later pass rather than computed again.
_WORTH_KEEPING = 12

Body = Callable[[dict[str, Dim], Lanes, list[Register]], list[Register]]


def generate(kernel: Kernel) -> Work:
    return _Rows(kernel).generate()


class _Rows:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        formulas, domain = kernel.formulas, kernel.formulas.domain
        self.reductions = [formula for formula in formulas.all if isinstance(formula, Reduction)]
        kept = [axis for axis in range(len(domain.shape)) if axis not in domain.reduced]
        self.outer = Runs(domain.shape, kept, formulas.expressions)
        self.inner = Runs(domain.shape, domain.reduced, formulas.expressions)
        self.reduces_lanes = bool(self.inner.runs) and self.inner.runs[-1] > (self.outer.runs or [[]])[-1]
        self.run, self.extent = (self.inner if self.reduces_lanes else self.outer).pop()
        self.per_element = [x for x in formulas.stores if domain.varies_with_reduced_axes(x.place.expressions)]
        self.width = self._choose_width()
        self.kept = self._choose_kept()

    def _choose_width(self) -> int:
        """A reduction takes several registers at a time, so that its additions need not wait for one another."""
        formulas, extent = self.kernel.formulas, self.extent
        width = self.kernel.target.vector_bytes // min(max(formula.dtype.size for formula in formulas.all), 4)
        if not isinstance(extent, int):
            return width
        for unroll in (4, 2) if self.reductions else ():
            if extent % (unroll * width) == 0 or extent >= 8 * unroll * width:
                return unroll * width
        return min(width, 1 << max(extent - 1, 0).bit_length())

    def _choose_kept(self) -> dict[Formula, Load]:
        """Costly values that a later pass needs again, each with a result's memory to wait in."""
        formulas, stores = self.kernel.formulas, self.per_element
        last = max((store.formula.stage for store in stores), default=0)
        kept: dict[Formula, Load] = {}
        stored = {store.formula for store in stores}
        spare = [store for store in stores if store.formula.stage == last]
        for user in (formula for formula in formulas.all if isinstance(formula, Apply)):
            for formula in user.operands:
                is_costly = (
                    formula.stage < user.stage
                    and formula not in {*kept, *stored}
                    and _cost_to_repeat(formula) > _WORTH_KEEPING
                )
                room = next((store for store in spare if store.formula.dtype is formula.dtype), None)
                if is_costly and room is not None and self._is_read_by_a_reduction(formula):
                    spare.remove(room)
                    kept[formula] = room.place
        return kept

    def _is_read_by_a_reduction(self, formula: Formula) -> bool:
        """And differs along the row, so that it is not simply in a register."""
        is_read = any(formula in walk(*x.operands) for x in self.reductions if x.stage == formula.stage + 1)
        return is_read and isinstance(formula, Apply) and self._varies(formula)

    def _varies(self, formula: Formula) -> bool:
        parts = walk(formula, into_reductions=False)
        return any(self.kernel.formulas.domain.varies_with_reduced_axes(part.expressions) for part in parts)

    def generate(self) -> Work:
        kernel = self.kernel
        row_cost = kernel.formulas.cost * self.inner.count * max(self.width * 4 // kernel.target.vector_bytes, 1)
        if self.reduces_lanes:
            with kernel.tasks(self.outer.count) as task:
                self._row(self.outer.at(task), Lanes())
            return Work(self.outer.count, row_cost * dims.ceildiv(self.extent, self.width))
        span = (
            self.width * max(_TASK_VECTORS // dims.bounds(self.inner.count)[1], 1)
            if self.inner.count != 0
            else self.width
        )
        pieces = dims.ceildiv(self.extent, span)
        with kernel.tasks(self.outer.count * pieces) as task:
            row, piece = dims.unflatten_index(task, (self.outer.count, pieces))

            def vector(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
                self._row(self.outer.at(row) | along(self.run, piece * span + start + lanes.symbol), lanes)
                return carried

            is_even = self.extent % span == 0
            kernel.vector_loop(span if is_even else dims.minimum(self.extent - piece * span, span), self.width, vector)
        return Work(self.outer.count * pieces, row_cost * dims.ceildiv(dims.minimum(self.extent, span), self.width))

    def _row(self, at: dict[str, Dim], lanes: Lanes) -> None:
        """Everything for one index of the kept axes."""
        given: dict[Formula, Register | Load] = {}
        stores = self.kernel.formulas.stores
        for stage in range(max(store.formula.stage for store in stores) + 1):
            reductions = [reduction for reduction in self.reductions if reduction.stage == stage + 1]
            writes = [store for store in self.per_element if store.formula.stage == stage]
            writes += [Store(formula, place) for formula, place in self.kept.items() if formula.stage == stage]
            if reductions or writes:
                width = self.width if self.reduces_lanes else lanes.count
                start = [
                    self.kernel.build.constant(identity_of(x.combine, x.dtype), x.dtype, width) for x in reductions
                ]
                totals = self._sweep(0, at, lanes, partial(self._step, reductions, writes, dict(given)), start)
                for reduction, total in zip(reductions, totals, strict=True):
                    given[reduction] = total.across(_combiner(reduction)) if self.reduces_lanes else total
                # Later passes read back what this one stored, and no longer what it stored over.
                given = {x: held for x, held in given.items() if all(held is not store.place for store in writes)}
                given |= {store.formula: store.place for store in writes if self._is_read_by_a_reduction(store.formula)}
        point = Point(self.kernel, at, lanes, given)
        for store in stores:
            if store not in self.per_element:
                point.store(store.place, point.value(store.formula))

    def _sweep(self, depth: int, at: dict[str, Dim], lanes: Lanes, body: Body, carry: list[Register]) -> list[Register]:
        """The loops over the reduced axes."""
        if depth < len(self.inner.runs):
            with self.kernel.build.loop(self.inner.extents[depth], carry) as loop:
                inside = at | along(self.inner.runs[depth], loop.index)
                loop.carried = self._sweep(depth + 1, inside, lanes, body, loop.carried)
            return loop.carried
        if not self.reduces_lanes:
            return body(at, lanes, carry)
        return self.kernel.vector_loop(
            self.extent,
            self.width,
            lambda start, lanes, carried: body(at | along(self.run, start + lanes.symbol), lanes, carried),
            carry,
        )

    def _step(
        self,
        reductions: list[Reduction],
        writes: list[Store],
        given: dict[Formula, Register | Load],
        at: dict[str, Dim],
        lanes: Lanes,
        totals: list[Register],
    ) -> list[Register]:
        point = Point(self.kernel, at, lanes, given)
        terms = [point.masked(point.value(x.operands[0]), identity_of(x.combine, x.dtype)) for x in reductions]
        for store, value in [(store, point.value(store.formula)) for store in writes]:
            point.store(store.place, value)
        return [_combiner(x)(total, term) for x, total, term in zip(reductions, totals, terms, strict=True)]


def _combiner(reduction: Reduction) -> Callable[..., Register]:
    return ELEMENTWISE[f"tk.{reduction.combine}"].emit


def _cost_to_repeat(formula: Formula) -> int:
    return sum(part.cost for part in walk(formula, into_reductions=False))
