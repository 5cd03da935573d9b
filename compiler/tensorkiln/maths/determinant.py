"""The determinant, by Gaussian elimination."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, kernel, same_size


def determinant(x: Tensor) -> Tensor:
    """Computed in f64, with partial pivoting."""
    check_rank(x, 2, or_more=True)
    *batch, rows, columns = x.shape
    size = same_size(rows, columns, "the input must hold square matrices, but has the shape ", x.shape)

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


def _largest_below(matrix: Buffer, step: Register, size: Dim) -> Register:
    """The row, from the diagonal down, whose element in column `step` is the largest, or is NaN."""
    best = matrix.build.variable(step)
    with matrix.build.each(size, start=step + 1) as row:
        candidate = abs(matrix[row, step])
        is_better = (candidate > abs(matrix[best.value, step])) | candidate.unequal(candidate)
        best.value = is_better.select(row, best.value)
    return best.value
