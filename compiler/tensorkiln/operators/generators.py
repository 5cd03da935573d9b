"""Operators that make a tensor from a rule over its indices."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.types import F32, Kind
from tensorkiln.maths.checks import check_rank, requested_shape, vector_of
from tensorkiln.maths.generators import diagonals, is_hot, keep_triangle, range_of
from tensorkiln.maths.working_types import whole_part, zero_of
from tensorkiln.operators.arguments import is_given, read_sizes
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, normalise_axis, where
from tensorkiln.primitives.graph import active_graph

operator("Range", since=11, decides=True)(range_of)


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: Elements | None = None, node: Node) -> Tensor:
    fill = zero_of(F32) if value is None else Tensor(active_graph().constant(value))
    return fill.scalar().broadcast_to(requested_shape(read_sizes(shape, node)))


@operator("EyeLike", since=9, widens=False)
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    check_rank(x, 2)
    result = x.dtype if dtype is None else read_dtype(dtype)
    if result.kind in (Kind.STRING, Kind.COMPLEX):
        raise InvalidError("bad-attribute", f"dtype must be a real type, not {result}")
    return diagonals(x.shape).equal(k).cast(result)


@operator("Trilu", since=14, widens=False)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    return keep_triangle(x, k.scalar() if is_given(k) else 0, upper=bool(upper))


@operator("OneHot", since=9, widens=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, node: Node) -> Tensor:
    axis = normalise_axis(axis, indices.rank + 1)
    shape = requested_shape([*indices.shape[:axis], whole_part(depth).dim(), *indices.shape[axis:]])
    hot = whole_part(indices)
    if node.opset >= 11 and indices.dtype.kind is not Kind.UNSIGNED:
        hot = where(hot < 0, hot + shape[axis], hot)
    values = vector_of(values, 2, "values")
    return where(is_hot(hot, shape[axis], axis), values.pick(0, 1), values.pick(0, 0))
