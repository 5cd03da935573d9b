"""Matrix products."""

from __future__ import annotations

from tensorkiln.ir.types import F64
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, matmul, require

operator("MatMul")(matmul)


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    require(int(a.rank == b.rank == 2), "the operands must be matrices, but have shapes ", a.shape, " and ", b.shape)
    product = matmul(a.transpose((1, 0)) if transA else a, b.transpose((1, 0)) if transB else b)
    addend = None if c is None or beta == 0 else c.broadcast_to(product.shape)
    dtype = a.dtype if a.dtype.is_float or (alpha.is_integer() and beta.is_integer()) else F64
    scaled = product.cast(dtype) * alpha
    return (scaled if addend is None else scaled + addend.cast(dtype) * beta).cast(a.dtype)
