"""Panels that are stored narrow, as half floats or quantised, and widened a slab at a time in the nearest cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.formulas import Formula, Load, walk
from tensorkiln.kernels.kernel import Kernel
from tensorkiln.kernels.planning_sizes import CACHE_LINE, lanes_of
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.prefetching import Coming
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives.definitions import apply_map, axis_name

# A slab is a multiple of this many steps of the depth. So are blocks of quantised weights.
SLAB_STEPS = 32
_UNROLL = 2
_BYTES_AHEAD = 4096


@dataclass(frozen=True)
class NarrowSlab:
    """Slab `number` of `panels` side by side, of so many `steps`. `element` is over (panel, depth, column)."""

    kernel: Kernel
    element: Formula
    panels: Sequence[Dim]
    number: Dim
    steps: int

    def expand(self, width: int, panel_width: int) -> Buffer:
        kernel, element, build = self.kernel, self.element, self.kernel.build
        lanes = kernel.lanes(lanes_of(element.dtype, kernel.target))
        widened, parts = build.stack(element.dtype, self.steps * width), self.steps // SLAB_STEPS
        # Two steps at a time, because two 4-bit weights share a byte.
        with build.loop(parts) as part, build.loop(SLAB_STEPS // _UNROLL) as loop:
            steps = [part.index * SLAB_STEPS + loop.index * _UNROLL + offset for offset in range(_UNROLL)]
            depths = [self.number * self.steps + step for step in steps]
            for column in range(0, width, lanes.count):
                panel, first_column = divmod(column, panel_width)
                places = [(self.panels[panel], depth, first_column + lanes.symbol) for depth in depths]
                points = [Point(kernel, {axis_name(axis): at for axis, at in enumerate(x)}, lanes) for x in places]
                # Both are computed before either is stored, so that they share their loads.
                for step, value in zip(steps, [point.value(element) for point in points], strict=True):
                    widened.store(step * width + column, value.splat(lanes.count))
            for memory, first, count in (x for panel in self.panels for x in self._reads(panel, depths[0], _UNROLL)):
                for offset in range(0, count, CACHE_LINE // memory.dtype.size):
                    memory.prefetch(first + offset + _BYTES_AHEAD // memory.dtype.size, is_imminent=True)
        return widened

    def next(self) -> Coming | None:
        """Where the next slab lies, in the largest of the constants."""
        own, beside = (list(self._reads(self.panels[0] + at, self.number * self.steps, self.steps)) for at in (0, 1))
        if not own:
            return None
        pairs = zip(own, beside, strict=True)
        (memory, first, count), (_, second, _) = max(pairs, key=lambda pair: pair[0][2] * pair[0][0].dtype.size)
        return Coming(memory, first + count, -(-count // self.steps), len(self.panels), second - first)

    def _reads(self, panel: Dim, depth: Dim, steps: int) -> Iterator[tuple[Buffer, Dim, int]]:
        """Where so many steps start in each constant, and how many of its elements they take."""
        for load in (part for part in walk(self.element) if isinstance(part, Load)):
            first, past = (apply_map((load.position,), (panel, at, 0))[0] for at in (depth, depth + steps))
            if isinstance(count := past - first, int):
                yield self.kernel.buffers[load.tensor], first, count
