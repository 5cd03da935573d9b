"""Matrix products."""

from __future__ import annotations

from tensorkiln.ir.types import F64, INT32, INT64
from tensorkiln.operators.arguments import check_rank
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, matmul


@operator("MatMul")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """Integers are exact, and wrap."""
    # Wrapping arithmetic gives the same low bits whatever the sign and the width.
    dtype = a.dtype if a.dtype.is_float else INT64 if a.dtype.bits == 64 else INT32
    return matmul(a.cast(dtype), b.cast(dtype)).cast(a.dtype)


def swap_last_axes(x: Tensor, when: int) -> Tensor:
    return x.move_axis(-1, -2) if when and x.rank > 1 else x


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, node: Node, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    """Integers are scaled by a fraction in f64, and the sum rounds towards zero."""
    check_rank(a, 2 if node.opset < 29 else max(a.rank, 1), "A")
    check_rank(b, 2, "B")
    product = matrix_product(swap_last_axes(a, transA), swap_last_axes(b, transB))
    addend = None if c is None else c.broadcast_to(product.shape)
    is_whole = all(factor.is_integer() and abs(factor) < 2**63 for factor in (alpha, beta))
    dtype = a.dtype if a.dtype.is_float else INT64 if is_whole else F64
    scaled = product.cast(dtype) * alpha
    return (scaled if addend is None or beta == 0 else scaled + addend.cast(dtype) * beta).cast(a.dtype)
