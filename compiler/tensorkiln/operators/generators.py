"""Operators that make a tensor from a rule over its indices."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F32, F64, INT64, UINT64, Kind
from tensorkiln.maths.working_types import whole_part
from tensorkiln.operators.arguments import check_rank, is_given, requested_shape, vector_of, zero_of
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.shapes import read_sizes
from tensorkiln.primitives import Tensor, arange, as_size, minimum, normalise_axis, require, tabulate, where
from tensorkiln.primitives.graph import active_graph


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: Elements | None = None, node: Node) -> Tensor:
    fill = zero_of(F32) if value is None else Tensor(active_graph().constant(value))
    return fill.scalar().broadcast_to(requested_shape(read_sizes(shape, node)))


@operator("Range", since=11, decides=True)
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


def _diagonals(shape: Sequence[Dim]) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return tabulate(shape, lambda index: index[1] - index[0])


@operator("EyeLike", since=9, widens=False)
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    check_rank(x, 2)
    result = x.dtype if dtype is None else read_dtype(dtype)
    if result.kind in (Kind.STRING, Kind.COMPLEX):
        raise InvalidError("bad-attribute", f"dtype must be a real type, not {result}")
    return _diagonals(x.shape).equal(k).cast(result)


@operator("Trilu", since=14, widens=False)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    check_rank(x, 2, or_more=True)
    diagonals, limit = _diagonals(x.shape[-2:]), k.scalar() if is_given(k) else 0
    return where(diagonals >= limit if upper else diagonals <= limit, x, zero_of(x.dtype))


@operator("OneHot", since=9, widens=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, node: Node) -> Tensor:
    axis = normalise_axis(axis, indices.rank + 1)
    shape = requested_shape([*indices.shape[:axis], whole_part(depth).dim(), *indices.shape[axis:]])
    hot = whole_part(indices)
    if node.opset >= 11 and indices.dtype.kind is not Kind.UNSIGNED:
        hot = where(hot < 0, hot + shape[axis], hot)
    values = vector_of(values, 2, "values")
    is_hot = hot.unsqueeze(axis).equal(arange(shape[axis], axis=axis, rank=len(shape)))
    return where(is_hot, values.pick(0, 1), values.pick(0, 0))
