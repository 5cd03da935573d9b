"""Groups that read along one axis and write along another. A square of vectors is transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.formulas import Load, walk
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.kernels.point import Point
from tensorkiln.kernels.shuffles import concatenated
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.definitions import axis_name

# Below this many elements along the axis that is read, gathering them is as quick.
_MIN_EXTENT = 8
_MIN_ELEMENTS = 1024
# Up to so many lines are woven together, where most of a square would go unused.
_MOST_WOVEN = 4
_TASK_VECTORS = 256


def contiguous_axis(kernel: Kernel) -> int | None:
    """The axis along which the group's operands lie, if its one result lies along another."""
    formulas, shape = kernel.formulas, kernel.formulas.domain.shape
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if (
        formulas.domain.reduced
        or len(formulas.stores) > 1
        or len(axes) < 2
        or typical(dims.product(shape)) < _MIN_ELEMENTS
    ):
        return None
    positions = [part.position for part in walk(formulas.stores[0].formula) if isinstance(part, Load)]

    def strides(axis: int) -> set[Dim | None]:
        return {dims.stride_along(position, axis_name(axis)) for position in positions} - {0}

    if strides(axes[-1]) <= {1}:
        return None
    return next((axis for axis in axes[:-1] if strides(axis) == {1} and typical(shape[axis]) >= _MIN_EXTENT), None)


def generate(kernel: Kernel, read_axis: int) -> Work:
    build, formulas = kernel.build, kernel.formulas
    (store,), shape = formulas.stores, formulas.domain.shape
    width = kernel.target.vector_bytes // max(store.formula.dtype.size, 4)
    outer = Runs(shape, range(read_axis), formulas.expressions)
    inner = Runs(shape, range(read_axis + 1, len(shape)), formulas.expressions)
    run, length = inner.pop()
    strides = [dims.stride_along(store.place.position, axis_name(axis)) for axis in (read_axis, *run[-1:])]
    if isinstance(length, int) and 1 < length <= min(_MOST_WOVEN, width) and not inner.runs and strides == [length, 1]:
        return _weave(kernel, outer, read_axis, run, length, width)
    counts = (outer.count, inner.count, dims.ceildiv(length, width))
    with kernel.tasks(dims.product(counts)) as task, build.loop(dims.ceildiv(shape[read_axis], width)) as loop:
        before, after, strip = map(kernel.named, dims.unflatten_index(task, counts), counts)
        at = kernel.named_axes(outer.at(before) | inner.at(after))
        first, start = loop.index * width, strip * width
        across, down = kernel.lanes(width, length - start), kernel.lanes(width, shape[read_axis] - first)
        at_first = at | {axis_name(read_axis): first + down.symbol}
        # Past the end, the last line is read again. Its lanes are masked off when they are stored.
        lines = [dims.minimum(start + line, length - 1) for line in range(width)]
        values = {line: Point(kernel, at_first | along(run, line), down).value(store.formula) for line in lines}
        for offset, vector in enumerate(_transposed([values[line].splat(width) for line in lines])):
            place = at | {axis_name(read_axis): first + offset} | along(run, start + across.symbol)
            with build.when(dims.less(first + offset, shape[read_axis])):
                Point(kernel, place, across).store(store.place, vector)
    return Work(dims.product(counts), shape[read_axis] * (formulas.cost + 6))


def _weave(kernel: Kernel, outer: Runs, read_axis: int, run: list[int], length: int, width: int) -> Work:
    """A few lines, such as an image's colours, whose elements take turns in the result."""
    (store,), extent = kernel.formulas.stores, kernel.formulas.domain.shape[read_axis]
    span = _TASK_VECTORS * width
    counts = (outer.count, dims.ceildiv(extent, span))
    with kernel.tasks(dims.product(counts)) as task:
        before, piece = map(kernel.named, dims.unflatten_index(task, counts), counts)
        at, count = kernel.named_axes(outer.at(before)), dims.minimum(extent - piece * span, span)

        def vectors(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
            first = piece * span + start
            places = (at | {axis_name(read_axis): first + lanes.symbol} | along(run, line) for line in range(length))
            lines = concatenated([Point(kernel, x, lanes).value(store.formula).splat(width) for x in places])
            origin = dims.substitute(store.place.position, at | {axis_name(read_axis): first} | along(run, 0))
            for offset in range(0, length * width, width):
                turns = [divmod(place, length) for place in range(offset, offset + width)]
                mask = None if lanes.mask is None else lanes.mask.shuffle(lanes.mask, tuple(lane for lane, _ in turns))
                woven = lines.shuffle(lines, tuple(line * width + lane for lane, line in turns))
                kernel.buffers[store.place.tensor].store(origin + offset, woven, mask)
            return carried

        kernel.vector_loop(extent if counts[1] == 1 else kernel.named(count), width, vectors)
    return Work(
        dims.product(counts), dims.ceildiv(dims.minimum(extent, span), width) * length * (kernel.formulas.cost + 2)
    )


def _transposed(vectors: Sequence[Register]) -> list[Register]:
    """Swaps the off-diagonal blocks, at each size of block from the largest down."""
    result, width, block = list(vectors), len(vectors), len(vectors) // 2
    while block:
        low = tuple(width + lane - block if lane & block else lane for lane in range(width))
        high = tuple(width + lane if lane & block else lane + block for lane in range(width))
        for row in (row for row in range(width) if not row & block):
            upper, lower = result[row], result[row + block]
            result[row], result[row + block] = upper.shuffle(lower, low), upper.shuffle(lower, high)
        block //= 2
    return result
