"""What every kernel generator works with: one function being written, and the loops that they all need."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import INDEX, INT32
from tensorkiln.kernels.formulas import Formulas
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.definitions import axis_name
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.targets.target import Target


@dataclass(frozen=True)
class Work:
    """A kernel's independent tasks, and about how many cycles each takes."""

    tasks: Dim
    cost: Dim


@dataclass(frozen=True)
class Lanes:
    """The lanes of a vector. `symbol` is each lane's number. The first lane is never masked off."""

    count: int = 1
    symbol: Dim = 0
    mask: Register | None = None


class Runs:
    """Axes walked by one counter. Neighbours that all of `expressions` step through evenly act as a single axis."""

    def __init__(self, shape: Shape, axes: Sequence[int], expressions: Sequence[Dim]) -> None:
        self.runs: list[list[int]] = []
        self._found: dict[Dim, dict[str, Dim]] = {}
        for axis in (axis for axis in axes if shape[axis] != 1):
            if self.runs and all(_continues(entry, self.runs[-1][-1], axis, shape[axis]) for entry in expressions):
                self.runs[-1].append(axis)
            else:
                self.runs.append([axis])
        self.extents = [dims.product(shape[axis] for axis in run) for run in self.runs]

    @property
    def count(self) -> Dim:
        return dims.product(self.extents)

    def pop(self) -> tuple[list[int], Dim]:
        """Take away the innermost run."""
        return (self.runs.pop(), self.extents.pop()) if self.runs else ([], 1)

    def at(self, position: Dim) -> dict[str, Dim]:
        """Values for the axes' symbols."""
        if position not in self._found:
            places = zip(self.runs, dims.unflatten_index(position, self.extents), strict=True)
            self._found[position] = {name: value for run, place in places for name, value in along(run, place).items()}
        return self._found[position]


def along(run: Sequence[int], position: Dim) -> dict[str, Dim]:
    """The run's last axis takes the whole position, which is the same to an expression that steps through it evenly."""
    return {axis_name(axis): position if axis == run[-1] else 0 for axis in run}


def _continues(expression: Dim, outer: int, inner: int, extent: Dim) -> bool:
    stride = dims.stride_along(expression, axis_name(inner))
    return stride is not None and dims.stride_along(expression, axis_name(outer)) == stride * extent


class Kernel:
    def __init__(
        self,
        build: Builder,
        target: Target,
        formulas: Formulas,
        buffers: Mapping[Value, Buffer],
        span: Sequence[Register],
    ) -> None:
        self.build = build
        self.target = target
        self.formulas = formulas
        self.buffers = buffers
        self._begin, self._end = span
        singles = (x for x in buffers if x.producer is None and tensor_type(x).count == 1)
        # Read before any loop, so that what is computed from them leaves the loops too.
        self.scalars = {x: buffers[x][0] for x in singles}
        self._lanes: dict[int, Lanes] = {1: Lanes()}

    @contextmanager
    def tasks(self, count: Dim) -> Iterator[Dim]:
        """The loop over this call's share of the tasks."""
        with self.build.loop(count, start=self._begin, stop=self._end) as loop:
            yield loop.index

    def is_first_task(self, task: Dim) -> Register:
        return self.build.index(task).equal(self._begin)

    def named(self, value: Dim, extent: Dim = dims.MAX_SIZE) -> Dim:
        """A short symbol for a long expression that lies in `range(extent)`."""
        return value if isinstance(value, int) or extent == 1 else self.build.symbol(self.build.index(value), extent)

    def named_axes(self, at: Mapping[str, Dim]) -> dict[str, Dim]:
        """Divisions are then done here, and not again on each side of every branch."""
        return {axis: self.named(value) for axis, value in at.items()}

    def lanes(self, count: int, valid: Dim | None = None) -> Lanes:
        """A vector's lanes, of which only the first `valid` are in use."""
        if count not in self._lanes:
            self._lanes[count] = Lanes(count, self.build.symbol(self.build.vector(tuple(range(count)), INDEX), count))
        if valid is None or dims.at_most(count, valid) == 1 or count == 1:
            return self._lanes[count]
        mask = self.build.vector(tuple(range(count)), INT32) < self.build.register(valid, INT32)
        return Lanes(count, self._lanes[count].symbol, mask)

    def vector_loop(
        self,
        extent: Dim,
        width: int,
        body: Callable[[Dim, Lanes, list[Register]], list[Register]],
        carry: Sequence[Register] = (),
    ) -> list[Register]:
        """Call `body(start, lanes, carried)` for each whole vector of `range(extent)`, and masked for what is left."""
        full, rest, carried = extent // width, extent % width, list(carry)
        if full != 0:
            with self.build.loop(full, carried) as loop:
                loop.carried = body(loop.index * width, self.lanes(width), loop.carried)
            carried = loop.carried
        return self.build.branch(rest, lambda: body(full * width, self.lanes(width, rest), carried), lambda: carried)
