"""Dynamic time warping: the cheapest path across a matrix of costs, by steps down, right or both."""

from __future__ import annotations

import math

from tensorkiln.ir import dims
from tensorkiln.ir.types import INDEX, INT8, INT32, INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives import Tensor, kernel

_BOTH, _DOWN, _RIGHT = range(3)


def cheapest_path(costs: Tensor) -> Tensor:
    """The rows and the columns of its places, as (2, length). A step is to the right unless another is the cheapest."""
    rows, columns = costs.shape
    most = rows + columns

    def search(build: Builder, cost: Buffer, totals: Buffer, steps: Buffer, path: Buffer, count: Buffer) -> None:
        with build.each((rows + 1) * (columns + 1)) as place:
            totals[place] = math.inf
        totals[0] = 0
        with build.each(rows) as row, build.each(columns) as column:
            both, down, right = totals[row, column], totals[row, column + 1], totals[row + 1, column]
            takes_both, takes_down = (both < down) & (both < right), (down < both) & (down < right)
            totals[row + 1, column + 1] = takes_both.select(both, takes_down.select(down, right)) + cost[row, column]
            sideways = takes_down.select(build.constant(_DOWN, INT8), _RIGHT)
            steps[row, column] = takes_both.select(build.constant(_BOTH, INT8), sideways)
        # The path is found from its end, and so written at the end of its room.
        at_row, at_column, length = build.variable(rows - 1), build.variable(columns - 1), build.variable(0)
        with build.repeat_while(lambda: (at_row.value >= 0) & (at_column.value >= 0)):
            length.value += 1
            place, step = build.index(most) - length.value, steps[at_row.value, at_column.value]
            path[0, place], path[1, place] = at_row.value, at_column.value
            at_row.value -= step.unequal(_RIGHT).convert(INDEX)
            at_column.value -= step.unequal(_DOWN).convert(INDEX)
        count[0] = length.value

    outputs = [(costs.dtype, (rows + 1, columns + 1)), (INT8, costs.shape), (INT32, (2, most)), (INT64, ())]
    *_, path, count = kernel(search, [costs], outputs)
    length = dims.clamp(count.dim(), 0, most)
    return path.slice(1, most - length, length)
