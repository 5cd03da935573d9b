"""The product of a mixture of experts: each row by the matrix of its group."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.maths.checks import check_rank, require_between
from tensorkiln.primitives import Tensor, branch, concat, full, kernel, loop, matmul, take


def grouped_product(x: Tensor, weights: Tensor, chosen: Tensor, bias: Tensor | None = None) -> Tensor:
    """From (rows, depth), (groups, depth, width) and each row's `chosen` groups, the tensor (rows, choices, width)."""
    check_rank(weights, 3, "the weights")
    check_rank(chosen, 2, "the group indices")
    group_count, depth, width = weights.shape
    x = x.conform((chosen.shape[0], depth), "the input")
    require_between(chosen, group_count - 1, "the group ")
    y = by_group(x, chosen, group_count, width, lambda group, rows: matmul(rows, weights.pick(0, group)))
    return y if bias is None else y + take(bias.conform((group_count, width), "the bias"), chosen.cast(INT64), 0)


def by_group(
    x: Tensor, chosen: Tensor, group_count: Dim, width: Dim, compute: Callable[[Dim, Tensor], Tensor]
) -> Tensor:
    """`compute(group, its rows)` runs once for each group that some row has `chosen`. Gives (rows, choices, width)."""
    order, places, bounds = _sort_by_group(chosen.cast(INT64).reshape([chosen.count]), group_count)
    nothing = full((0, width), 0, x.dtype)

    def add_group(group: Dim, done: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        start, stop = (dims.clamp(bound, 0, chosen.count) for bound in bounds.slice(0, group, 2).dims())

        def run() -> list[Tensor]:
            return [compute(group, take(x, order.slice(0, start, stop - start) / chosen.shape[1], 0))]

        return None, [concat([*done, *branch(dims.less(start, stop), run, lambda: [nothing])], 0)]

    (results,) = loop(group_count, [nothing], add_group)
    return take(results, places.reshape(chosen.shape), 0)


def _sort_by_group(groups: Tensor, group_count: Dim) -> list[Tensor]:
    """A counting sort: the entries in order, each entry's place in that order, and where each group starts."""

    def sort(build: Builder, group_of: Buffer, order: Buffer, places: Buffer, bounds: Buffer) -> None:
        with build.each(group_count + 1) as group:
            bounds[group] = 0
        with build.each(groups.count) as entry:
            places[entry] = bounds[group_of[entry] + 1]
            bounds[group_of[entry] + 1] += 1
        with build.each(group_count) as group:
            bounds[group + 1] += bounds[group]
        with build.each(groups.count) as entry:
            places[entry] += bounds[group_of[entry]]
            order[places[entry]] = entry

    return kernel(sort, [groups], [(INT64, groups.shape), (INT64, groups.shape), (INT64, [group_count + 1])])
