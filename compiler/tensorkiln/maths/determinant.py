"""The determinant and the inverse, by Gaussian elimination."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import F64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, kernel, same_size


def determinant(x: Tensor) -> Tensor:
    """Computed in f64, with partial pivoting."""
    batch, size = _as_squares(x)

    def eliminate(build: Builder, task: Register, source: Buffer, result: Buffer, scratch: Buffer) -> None:
        start = task * size * size
        matrix = scratch.offset(start, shape=(size, size))
        with build.each(size * size) as position:
            matrix[position] = source[start + position]
        product = build.variable(1.0, F64)
        with build.each(size) as step:
            best = _largest_below(matrix, step, size)
            with build.each(size, start=step) as column:
                matrix[step, column], matrix[best, column] = matrix[best, column], matrix[step, column]
            pivot = matrix[step, step]
            product.value *= best.equal(step).select(pivot, -pivot)
            with build.when(pivot.unequal(0)), build.each(size, start=step + 1) as row:
                factor = matrix[row, step] / pivot
                with build.each(size, start=step + 1) as column:
                    matrix[row, column] -= factor * matrix[step, column]
        result[task] = product.value

    outputs = [(x.dtype, batch), (F64, x.shape)]
    return kernel(eliminate, [x], outputs, tasks=dims.product(batch), cost=size * size * size + 20)[0]


def inverse(x: Tensor) -> Tensor:
    """Computed in f64, with partial pivoting. A singular matrix gives infinities and NaN."""
    batch, size = _as_squares(x)

    def eliminate(build: Builder, task: Register, source: Buffer, result: Buffer, scratch: Buffer) -> None:
        given, solved = (each.offset(task * size * size, shape=(size, size)) for each in (source, result))
        # Each row is followed by its row of the identity.
        matrix = scratch.offset(task * size * size * 2, shape=(size, 2 * size))
        with build.each(size) as row, build.each(size) as column:
            matrix[row, column] = given[row, column]
            matrix[row, column + size] = row.equal(column).convert(F64)

        def subtract(row: Register, step: Register, factor: Register, first: Register | Dim) -> None:
            with build.each(2 * size, start=first) as column:
                matrix[row, column] -= factor * matrix[step, column]

        with build.each(size) as step:
            best = _largest_below(matrix, step, size)
            with build.each(2 * size, start=step) as column:
                matrix[step, column], matrix[best, column] = matrix[best, column], matrix[step, column]
            with build.when(matrix[step, step].unequal(0)), build.each(size, start=step + 1) as row:
                subtract(row, step, matrix[row, step] / matrix[step, step], step + 1)
        with build.each(size) as done:
            step = build.index(size - 1) - done
            with build.each(size) as column:
                matrix[step, column + size] /= matrix[step, step]
                solved[step, column] = matrix[step, column + size]
            with build.each(step) as row:
                subtract(row, step, matrix[row, step], size)

    outputs = [(x.dtype, x.shape), (F64, (*batch, size, 2 * size))]
    return kernel(eliminate, [x], outputs, tasks=dims.product(batch), cost=2 * size * size * size + 20)[0]


def _as_squares(x: Tensor) -> tuple[Shape, Dim]:
    check_rank(x, 2, or_more=True)
    return x.shape[:-2], same_size(*x.shape[-2:], "the input must hold square matrices, but has the shape ", x.shape)


def _largest_below(matrix: Buffer, step: Register, size: Dim) -> Register:
    """The row, from the diagonal down, whose element in column `step` is the largest, or is NaN."""
    best = matrix.build.variable(step)
    with matrix.build.each(size, start=step + 1) as row:
        candidate = abs(matrix[row, step])
        is_better = (candidate > abs(matrix[best.value, step])) | candidate.unequal(candidate)
        best.value = is_better.select(row, best.value)
    return best.value
