"""Shrinks a picture so far that no pixel serves two results. One pass of scalar loads then beats two of gathers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.types import INDEX, INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.interpolation import Taps
from tensorkiln.maths.resize.axes import Axis
from tensorkiln.primitives import Tensor, clip, kernel

# With more channels, a network keeps them last and vectors run along them.
_MOST_CHANNELS = 4


def suits(x: Tensor, axes: Sequence[Axis], taps: int) -> bool:
    if len(axes) != 2 or axes[0].number + 1 != axes[1].number:
        return False
    channels = dims.product((*x.shape[1 : axes[0].number], *x.shape[axes[1].number + 1 :]))
    is_sparse = all(dims.at_most(taps * axis.new, axis.old) == 1 for axis in axes)
    return is_sparse and dims.at_most(channels, _MOST_CHANNELS) == 1


def shrink(x: Tensor, axes: Sequence[Axis], taps: Sequence[Taps]) -> Tensor:
    down, across = axes
    leading, trailing = x.shape[: down.number], x.shape[across.number + 1 :]
    planes, depth, count = dims.product(leading), dims.product(trailing), taps[0].weights.shape[0]
    assert isinstance(count, int)
    places = [clip(each.positions.cast(INT64), 0, axis.old - 1) for each, axis in zip(taps, axes, strict=True)]
    weights = [each.weights.cast(x.dtype) for each in taps]

    def blend_row(build: Builder, task: Register, pixels: Buffer, *buffers: Buffer) -> None:
        rows, columns, row_weights, column_weights, result = buffers
        plane, row = dims.unflatten_index(build.symbol(task, planes * down.new), (planes, down.new))
        starts = [(rows[tap, row].convert(INDEX) + plane * down.old) * across.old * depth for tap in range(count)]
        lines = [(pixels.offset(start), row_weights[tap, row]) for tap, start in enumerate(starts)]
        with build.loop(across.new) as column, build.loop(depth) as channel:

            def term(tap: int) -> Register:
                at = columns[tap, column.index].convert(INDEX) * depth + channel.index
                return (
                    reduce(operator.add, (line[at] * weight for line, weight in lines))
                    * column_weights[tap, column.index]
                )

            position = dims.flatten_index(
                (plane, row, column.index, channel.index), (planes, down.new, across.new, depth)
            )
            result[position] = reduce(operator.add, map(term, range(count)))

    outputs = [(x.dtype, (*leading, down.new, across.new, *trailing))]
    cost = across.new * depth * count * count * 2
    return kernel(blend_row, [x, *places, *weights], outputs, tasks=planes * down.new, cost=cost)[0]
