"""The innermost loops of a product: a tile of sums stays in registers while the depth goes by."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.blocking import Blocking
from tensorkiln.kernels.kernel import along
from tensorkiln.kernels.prefetching import Prefetcher
from tensorkiln.kernels.register_shapes import holds_rows
from tensorkiln.kernels.sparsity import StepLists
from tensorkiln.kernels.step_pairs import StepPairs
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register

# A trip of the innermost loop has at most this many vector instructions. Longer ones only take longer to compile.
_TRIP_INSTRUCTIONS, _MAX_UNROLL = 64, 4
# Two broadcasts, two products, and the ones that lengthen their sum.
_REGISTERS_FOR_A_PAIR = 5

Symbols = dict[str, Dim]
Sums = list[Register]


@dataclass(frozen=True)
class Slab:
    """Weights in `memory`, as panels of a `width` that lie at `starts`."""

    memory: Buffer
    starts: Sequence[Dim]
    width: int

    def vector(self, step: Dim, column: int, plan: Blocking) -> Register:
        position = self.starts[column // self.width] + step * self.width + column % self.width
        if plan.format.rows_at_once == 1:
            return self.memory.load_in_order(position, plan.lanes)
        return self.memory.load_as(position, plan.format.by_row.weight_lane, plan.lanes)


@dataclass(frozen=True)
class RegisterTile:
    """Its rows start at the positions `rows` of `source`."""

    plan: Blocking
    source: Buffer
    rows: Sequence[Dim]
    weights: Slab
    lists: StepLists | None
    prefetcher: Prefetcher | None
    pairs: StepPairs | None = None

    def accumulate(self, slab: Dim, sums: Sums) -> Sums:
        """The sums come and go row by row."""
        if self.plan.format.rows_at_once == 1:
            return self._slab(slab, sums)
        across = len(sums) // len(self.rows)
        return _from_squares(self._slab(slab, _as_squares(sums, across)), across)[: len(sums)]

    def _slab(self, slab: Dim, sums: Sums) -> Sums:
        depth, steps = self.plan.depth, self.plan.slab
        if steps is None:
            return self._loops(list(zip(depth.runs, depth.extents, strict=True)), {}, 0, 0, sums)
        *outer, part = dims.unflatten_index(slab, [*depth.extents[:-1], depth.extents[-1] // steps])
        at: Symbols = {}
        for run, place in zip(depth.runs, outer, strict=False):
            at |= along(run, place)
        return self._loops([(depth.runs[-1], steps)], at, part * steps, 0, sums)

    def _loops(self, axes: list[tuple[list[int], Dim]], at: Symbols, origin: Dim, step: Dim, sums: Sums) -> Sums:
        """`step` counts the trips of the loops that are open. A full tile's innermost loop is unrolled."""
        if not axes:
            return self._multiply(at, step, sums)
        (run, extent), *inner = axes

        def place(position: Dim) -> Symbols:
            return at | along(run, origin + position)

        if self.pairs is not None and not inner:
            return self._paired_steps(self.pairs.after(step), place, step * extent, sums)
        if inner or self.lists is None:
            return self._every_step(axes, at, origin, step, sums)
        lists = self.lists.after(step)
        return self.source.build.branch(
            lists.is_nearly_full(),
            lambda: self._every_step(axes, at, origin, step, sums),
            lambda: self._listed_steps(lists, place, step * extent, sums),
        )

    def _paired_steps(self, pairs: StepPairs, at: Callable[[Dim], Symbols], before: Dim, sums: Sums) -> Sums:
        for small in (True, False):
            with pairs.walk(sums, small=small) as (loop, first):
                if self.prefetcher is not None:
                    self.prefetcher.for_steps(before + 2 * loop.index, 2)
                if small:
                    loop.carried = self._multiply_pair(at(first), at(first + 1), before + first, loop.carried)
                else:
                    for step in (first, first + 1):
                        loop.carried = self._multiply(at(step), before + step, loop.carried)
            sums = loop.carried
        return sums

    def _listed_steps(self, lists: StepLists, at: Callable[[Dim], Symbols], before: Dim, sums: Sums) -> Sums:
        prefetcher = None if self.plan.is_one_tile else self.prefetcher
        with lists.walk(sums) if prefetcher is None else prefetcher.walk(lists, before, sums) as loop:
            loop.carried = self._multiply(at(loop.index), before + loop.index, loop.carried)
        return loop.carried

    def _every_step(self, axes: list[tuple[list[int], Dim]], at: Symbols, origin: Dim, step: Dim, sums: Sums) -> Sums:
        (run, extent), *inner = axes
        unroll = self._unroll(extent) if not inner and len(self.rows) == self.plan.height else 1
        while isinstance(extent, int) and extent % unroll:
            unroll -= 1
        rest = extent % unroll
        for start, length, count in ((0, extent - rest, unroll), (extent - rest, rest, 1)):
            if length != 0:
                # The index counts steps, not trips, so that an addressing mode can scale it.
                with self.source.build.loop(length - count + 1, sums, step=count, is_hot=not inner) as loop:
                    if self.prefetcher is not None and not inner:
                        self.prefetcher.for_steps(step * extent + start + loop.index, count)
                    for position in (start + loop.index + offset for offset in range(count)):
                        inside = at | along(run, origin + position)
                        loop.carried = self._loops(inner, inside, 0, step * extent + position, loop.carried)
                sums = loop.carried
        return sums

    def _unroll(self, extent: Dim) -> int:
        if isinstance(extent, int) and 0 < extent < _MAX_UNROLL:
            return extent
        plan, registers = self.plan, self.plan.target.vector_registers
        vectors = plan.width // plan.lanes
        # Between two steps of a trip LLVM moves sums to other registers: all of them, where each row meets one vector.
        moved = plan.height if vectors == 1 else registers // 32 * 2
        if plan.format.pairs or plan.height * vectors + min(plan.height, vectors) + 1 + moved > registers:
            return 1
        step = plan.height * vectors * (1 + plan.format.temporaries)
        return min(max(_TRIP_INSTRUCTIONS // step, 1), _MAX_UNROLL)

    def _multiply(self, at: Symbols, step: Dim, sums: Sums) -> Sums:
        """The tile's shorter side is held in registers, while the other goes by."""
        plan, at_once, updated = self.plan, self.plan.format.rows_at_once, list(sums)
        positions = [dims.substitute(row, at) for row in self.rows]
        rows = [positions[first : first + at_once] for first in range(0, len(positions), at_once)]
        columns = range(0, plan.width, plan.lanes // at_once)
        spreads, vectors = map(self._spread, rows), (self.weights.vector(step, column, plan) for column in columns)

        def add(row: int, spread: Register, column: int, vector: Register) -> None:
            place = row * len(columns) + column
            updated[place] = plan.format.step(spread, vector, sums[place], plan.target)

        if holds_rows(len(rows), len(columns), plan.format):
            held = list(spreads)
            for column, vector in enumerate(vectors):
                for row, spread in enumerate(held):
                    add(row, spread, column, vector)
        else:
            held = list(vectors)
            for row, spread in enumerate(spreads):
                for column, vector in enumerate(held):
                    add(row, spread, column, vector)
        return updated

    def _multiply_pair(self, first: Symbols, second: Symbols, step: Dim, sums: Sums) -> Sums:
        """Weights that no register is left for are read again for each row."""
        plan, format, columns = self.plan, self.plan.format, range(0, self.plan.width, self.plan.lanes)
        room = max(plan.target.vector_registers - len(sums) - _REGISTERS_FOR_A_PAIR, 0)
        places = [(step + offset, column) for column in columns for offset in (0, 1)]
        held, updated = {place: self.weights.vector(*place, plan) for place in places[:room]}, list[Register]()
        for row in self.rows:
            spreads = [self._spread([dims.substitute(row, at)]) for at in (first, second)]
            for column in columns:
                short = self.source.build.constant(0, plan.dtype, plan.lanes)
                for offset, spread in enumerate(spreads):
                    place = (step + offset, column)
                    vector = held[place] if place in held else self.weights.vector(*place, plan)
                    short = format.short_step(spread, vector, short, plan.target)
                updated.append(format.lengthened(short, sums[len(updated)]))
        return updated

    def _spread(self, positions: Sequence[Dim]) -> Register:
        """A step's groups, over and over. A row that has no partner stands twice."""
        format, lanes = self.plan.format, self.plan.lanes
        if format.group == 1:
            return self.source.load_in_order(positions[0]).splat(lanes)
        groups = [self.source.load_as(position, format.row_lane, format.rows_at_once) for position in positions]
        if format.rows_at_once == 1:
            return groups[0].splat(lanes)
        return groups[0].shuffle(groups[-1], tuple(lane % 4 for lane in range(lanes)))


def _as_squares(sums: Sums, across: int) -> Sums:
    """Two rows' vectors become two of squares: each four lanes hold the same two columns of both."""
    rows, lanes = [sums[first : first + across] for first in range(0, len(sums), across)], sums[0].lanes
    picks = [lane // 4 * 2 + lane % 2 + lane // 2 % 2 * lanes for lane in range(lanes)]
    return [
        upper.shuffle(lower, tuple(pick + start for pick in picks))
        for first in range(0, len(rows), 2)
        for upper, lower in zip(rows[first], rows[first : first + 2][-1], strict=True)
        for start in (0, lanes // 2)
    ]


def _from_squares(squares: Sums, across: int) -> Sums:
    return [
        squares[at].shuffle(squares[at + 1], tuple(x // 2 * 4 + 2 * row + x % 2 for x in range(squares[at].lanes)))
        for first in range(0, len(squares), 2 * across)
        for row in (0, 1)
        for at in range(first, first + 2 * across, 2)
    ]
