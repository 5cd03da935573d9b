"""The largest elements, and the distinct ones."""

from __future__ import annotations

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INDEX, INT64, STRING, Kind
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.selection.heap import Heap, by_key, sort_keys
from tensorkiln.maths.selection.merging import sorted_positions
from tensorkiln.maths.strings import compare_strings
from tensorkiln.primitives import Tensor, arange, as_size, kernel, replace_at, require, scatter, take

# Most keys are too large to be chosen, which one comparison shows for so many.
_LOOKED_OVER = 16


def _smallest(keys: Tensor, k: Dim) -> Tensor:
    """The positions of the `k` smallest keys along the last axis, in order."""
    length = keys.shape[-1]

    def select(build: Builder, row: Register, keys: Buffer, chosen: Buffer) -> None:
        keys, size = keys.offset(row * length), build.index(k)
        heap = Heap(chosen.offset(row * k), by_key(keys))
        with build.each(k) as at:
            heap.items[at] = at
        heap.arrange(size)
        with build.when(size > 0):
            worst = build.variable(keys[heap.items[0]], keys.dtype)
            with build.each(length, start=k, step=_LOOKED_OVER) as first:
                end = (first + _LOOKED_OVER).minimum(length)
                (may_enter,) = build.branch(
                    end - first < _LOOKED_OVER,
                    lambda: [build.constant(1, BOOL)],
                    lambda: [(keys.load(first, _LOOKED_OVER) < worst.value).any()],
                )
                with build.when(may_enter), build.each(end, start=first) as at, build.when(keys[at] < worst.value):
                    heap.replace_root(at.convert(INT64), size)
                    worst.value = keys[heap.items[0]]
        heap.sort(size)

    rows = keys.shape[:-1]
    return kernel(select, [keys], [(INT64, (*rows, k))], tasks=dims.product(rows), cost=2 * length + 200 * k)[0]


def top_k(x: Tensor, *, axis: int, k: Dim, largest: int = 1) -> list[Tensor]:
    axis, k = x.axis(axis), as_size(k, "k")
    require(dims.at_most(k, x.shape[axis]), "k is ", k, ", but the axis has only ", x.shape[axis], " elements")
    keys = sort_keys(x.move_axis(axis, -1))
    indices = _smallest(~keys if largest else keys, k).move_axis(-1, axis)
    return [x.at(indices.shape, lambda index: replace_at(index, axis, indices)), indices]


def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    """All NaNs count as one value, which sorts last. Strings sort by their bytes."""
    check_choice("sorted", sorted, (0, 1))
    if x.dtype.kind is Kind.COMPLEX:
        raise UnsupportedError("unsupported-type", "complex numbers cannot be compared")
    x, axis = (x.reshape([x.count]), 0) if axis is None else (x, x.axis(axis))
    rows = sort_keys(x.move_axis(axis, 0))
    firsts, inverse, counts = _group_rows(rows.reshape((rows.shape[0], dims.product(rows.shape[1:]))))
    if not sorted:
        order, numbers = _smallest(firsts, firsts.count), arange(firsts.count)
        renumbered = scatter(numbers, numbers, lambda _: [order])
        firsts, inverse, counts = take(firsts, order, 0), take(renumbered, inverse, 0), take(counts, order, 0)
    return [take(x, firsts, axis), firsts, inverse, counts]


def _group_rows(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Groups of equal rows in ascending order: the first row of each, the group of each row, and their sizes."""
    length = rows.shape[0]

    def group(build: Builder, keys: Buffer, room: Buffer, *results: Buffer) -> None:
        firsts, inverse, counts, total = results

        order = sorted_positions(room, length, lambda one, other: _compare_rows(keys, one, other) < 0)
        last = build.variable(-1)
        with build.each(length) as at:
            row = order[at]
            with build.when(at.equal(0) | _compare_rows(keys, order[(at - 1).maximum(0)], row).unequal(0)):
                last.value += 1
                firsts[last.value], counts[last.value] = row, 0
            inverse[row] = last.value
            counts[last.value] += 1
        total[0] = last.value + 1

    outputs = [(INT64, [2 * length]), *[(INT64, [length])] * 3, (INT64, [])]
    _, firsts, inverse, counts, total = kernel(group, [rows], outputs)
    return firsts.slice(0, 0, total.dim()), inverse, counts.slice(0, 0, total.dim())


def _compare_rows(keys: Buffer, one: Register, other: Register) -> Register:
    """Negative, zero or positive, by the first elements that differ."""
    build, width = keys.build, keys.shape[1]

    def compare(column: Register) -> Register:
        left, right = keys[one.convert(INDEX), column], keys[other.convert(INDEX), column]
        if keys.dtype is STRING:
            return compare_strings(left, right)
        return (left > right).convert(INT64) - (left < right).convert(INT64)

    if width == 1:
        return compare(build.index(0))
    column, sign = build.variable(0), build.variable(0, INT64)
    with build.repeat_while(lambda: (column.value < width) & sign.value.equal(0)):
        sign.value = compare(column.value)
        column.value += 1
    return sign.value
