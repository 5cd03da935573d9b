"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT32, INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.operators.arguments import check_rank
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, branch, check_indices, concat, full, kernel, loop, matmul, require, take


@operator("MatMul")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """Integers are exact, and wrap."""
    # Wrapping arithmetic gives the same low bits whatever the sign and the width.
    dtype = a.dtype if a.dtype.is_float else INT64 if a.dtype.bits == 64 else INT32
    return matmul(a.cast(dtype), b.cast(dtype)).cast(a.dtype)


def _swap_last_axes(x: Tensor, when: int) -> Tensor:
    return x.move_axis(-1, -2) if when and x.rank > 1 else x


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, node: Node, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    """Integers are scaled by a fraction in f64, and the sum rounds towards zero."""
    check_rank(a, 2 if node.opset < 29 else max(a.rank, 1), "A")
    check_rank(b, 2, "B")
    product = matrix_product(_swap_last_axes(a, transA), _swap_last_axes(b, transB))
    addend = None if c is None else c.broadcast_to(product.shape)
    is_whole = all(factor.is_integer() and abs(factor) < 2**63 for factor in (alpha, beta))
    dtype = a.dtype if a.dtype.is_float else INT64 if is_whole else F64
    scaled = product.cast(dtype) * alpha
    return (scaled if addend is None or beta == 0 else scaled + addend.cast(dtype) * beta).cast(a.dtype)


@operator("GroupedMatMul")
def grouped_matmul(x: Tensor, weights: Tensor, chosen: Tensor, bias: Tensor | None = None, *, transB: int) -> Tensor:
    """Rows are sorted by group, and each group in use takes one product. A group out of range is an error."""
    check_rank(weights, 3, "the weights")
    check_rank(chosen, 2, "the group indices")
    weights = _swap_last_axes(weights, transB)
    group_count, depth, width = weights.shape
    x = x.conform((chosen.shape[0], depth), "the input")
    groups = check_labels(chosen, group_count, "the group")
    order, places, bounds = _sort_by_group(groups.reshape([groups.count]), group_count)
    nothing = full((0, width), 0, x.dtype)

    def add_group(group: Dim, done: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        start, stop = (dims.clamp(bound, 0, groups.count) for bound in bounds.slice(0, group, 2).dims())

        def multiply() -> list[Tensor]:
            rows = take(x, order.slice(0, start, stop - start) / chosen.shape[1], 0)
            return [matmul(rows, weights.pick(0, group))]

        return None, [concat([*done, *branch(dims.less(start, stop), multiply, lambda: [nothing])], 0)]

    (products,) = loop(group_count, [nothing], add_group)
    y = take(products, places.reshape(chosen.shape), 0)
    return y if bias is None else y + take(bias.conform((group_count, width), "the bias"), groups, 0)


def check_labels(labels: Tensor, count: Dim, what: str) -> Tensor:
    """Indices that are required to be in range, and may not count from the end."""
    lowest = labels.min().dim()
    require(dims.at_most(0, lowest), f"{what} ", lowest, " is negative", code="index-out-of-range")
    check_indices(labels, count, what)
    return labels.cast(INT64)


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
