"""Tensors made by a rule over their indices."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT64, UINT64
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.working_types import whole_part, zero_of
from tensorkiln.primitives import Tensor, arange, as_size, minimum, require, tabulate, where


def range_of(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """Each element is `start + i * delta`, so rounding errors do not add up. Half types are computed in f32."""
    start, limit, delta = start.scalar(), limit.scalar(), delta.scalar()
    require(1 - delta.equal(0).dim(), "delta is 0", code="bad-operand")
    if start.dtype.is_float:
        steps = ((limit - start).cast(F64) / delta.cast(F64)).apply("ceil")
        count = as_size(whole_part(where(steps > 0, steps, 0)).dim(), "the length of the range")
        return (start.cast(F64) + arange(count).cast(F64) * delta.cast(F64)).cast(start.dtype)
    first, last, step = start.dim(), limit.dim(), delta.dim()
    is_short = start.dtype.bits < 64 or _cannot_overflow(last - first, step)
    length = steps_between(first, last, step) if is_short else _wide_steps_between(start, limit, delta)
    count = as_size(length, "the length of the range")
    if is_short:
        return tabulate([count], lambda index: first + index[0] * step).cast(start.dtype)
    return start + arange(count) * delta


def _cannot_overflow(distance: Dim, step: Dim) -> bool:
    low, high = dims.bounds(distance)
    if step == 1:
        return INT64.lowest <= low and high <= INT64.highest
    return max(map(abs, (low, high, *dims.bounds(step)))) < INT64.highest


def _wide_steps_between(start: Tensor, stop: Tensor, step: Tensor) -> Dim:
    """Two 64-bit integers may be further apart than one can hold, but not than an unsigned one can."""
    backwards = step < 0
    low, high = where(backwards, stop, start), where(backwards, start, stop)
    distance, stride = (high.bitcast(UINT64) - low.bitcast(UINT64)), abs(step).bitcast(UINT64)
    count = minimum((distance - 1) / stride, 2 * dims.MAX_SIZE) + 1
    return where(low < high, count, 0).cast(INT64).dim()


def steps_between(start: Dim, stop: Dim, step: Dim) -> Dim:
    """The length of `range(start, stop, step)`."""
    backwards = dims.less(step, 0)
    distance = dims.choose(backwards, start - stop, stop - start)
    return dims.maximum((distance - 1) // dims.choose(backwards, -step, step) + 1, 0)


def diagonals(shape: Sequence[Dim]) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return tabulate(shape, lambda index: index[1] - index[0])


def keep_triangle(x: Tensor, diagonal: Tensor | int, *, upper: bool) -> Tensor:
    """Each matrix with zeros on the other side of the `diagonal`, which counts from the main one upwards."""
    check_rank(x, 2, or_more=True)
    above = diagonals(x.shape[-2:])
    return where(above >= diagonal if upper else above <= diagonal, x, zero_of(x.dtype))


def is_hot(indices: Tensor, depth: Dim, axis: int) -> Tensor:
    """Booleans with a new axis of size `depth`, along which only the one at the index is true."""
    return indices.unsqueeze(axis).equal(arange(depth, axis=axis, rank=indices.rank + 1))
