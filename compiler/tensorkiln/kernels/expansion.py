"""Panels that are stored narrow, as half floats or quantised, and widened a slab at a time in the nearest cache."""

from __future__ import annotations

from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.formulas import Formula
from tensorkiln.kernels.kernel import Kernel
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.tiles import lanes_of
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives.definitions import axis_name

# A slab is this many steps of the depth. Blocks of quantised weights are multiples of it.
SLAB_STEPS = 32
_UNROLL = 2


def expand_slab(kernel: Kernel, element: Formula, panel: Dim, slab: Dim, width: int) -> Buffer:
    """`element` is a formula over (panel, depth, column)."""
    lanes = kernel.lanes(lanes_of(element.dtype, kernel.target))
    widened = kernel.build.stack(element.dtype, SLAB_STEPS * width)
    # Two steps at a time, because two 4-bit weights share a byte.
    with kernel.build.loop(SLAB_STEPS // _UNROLL) as loop:
        for column in range(0, width, lanes.count):
            for step in (loop.index * _UNROLL + offset for offset in range(_UNROLL)):
                index = (panel, slab * SLAB_STEPS + step, column + lanes.symbol)
                point = Point(kernel, {axis_name(axis): at for axis, at in enumerate(index)}, lanes)
                widened.store(step * width + column, point.value(element).splat(lanes.count))
    return widened
