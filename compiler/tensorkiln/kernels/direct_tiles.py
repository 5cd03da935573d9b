"""The direct form of a 3x3 convolution, for a tile that Winograd's form would get wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.formulas import Formulas, walk
from tensorkiln.kernels.kernel import Kernel, Lanes
from tensorkiln.kernels.point import Point
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import views

# The sums of this many rows of a tile stay in registers.
_ROWS = 2
_TAPS = 3


class DirectTile:
    """Reads the further operands of an output transform. Its own loops' indices have names of their own."""

    def __init__(self, formulas: Formulas) -> None:
        _, is_direct, patches, weights = formulas.first.operands
        self._side = dims.bounds(formulas.domain.shape[0])[0]
        _, _, *tile, channel = formulas.domain.index
        span, self._depth = views.shape_of(patches)[0], views.shape_of(patches)[-1]
        row, column, depth = map(dims.index_symbol, ("t0", "t1", "t2"), (span, span, self._depth))
        self.is_needed = formulas.read(is_direct, tuple(tile))
        self._pixel = formulas.read(patches, (row, column, *tile, depth))
        self._weight = formulas.read(weights, (row, column, depth, channel))
        self.expressions = [x for part in walk(self.is_needed, self._pixel, self._weight) for x in part.expressions]

    def write(
        self, kernel: Kernel, at: Mapping[str, Dim], lanes: Lanes, deliver: Callable[[Dim, Dim, Register], None]
    ) -> None:
        """Gives `deliver` the row, the column and the sums of each pixel, in a loop, since this code seldom runs."""
        build, side, dtype = kernel.build, self._side, self._pixel.dtype
        totals = build.stack(dtype, _ROWS * side * lanes.count)
        with build.loop(side // _ROWS) as rows:
            zeros = [build.constant(0, dtype, lanes.count)] * (_ROWS * side)
            with build.loop(_TAPS * _TAPS, zeros) as taps:
                down, across = map(kernel.named, dims.unflatten_index(taps.index, (_TAPS, _TAPS)), (_TAPS, _TAPS))
                with build.loop(self._depth, taps.carried) as depth:

                    def point(row: Dim, column: Dim) -> Point:
                        return Point(kernel, {**at, "t0": down + row, "t1": across + column, "t2": depth.index}, lanes)

                    weight = point(0, 0).value(self._weight)
                    depth.carried = [
                        point(rows.index * _ROWS + place // side, place % side).value(self._pixel).fma(weight, total)
                        for place, total in enumerate(depth.carried)
                    ]
                taps.carried = depth.carried
            for place, total in enumerate(taps.carried):
                totals.store(place * lanes.count, total)
            with build.loop(_ROWS) as row, build.loop(side) as column:
                total = totals.load((row.index * side + column.index) * lanes.count, lanes.count)
                deliver(rows.index * _ROWS + row.index, column.index, total)
