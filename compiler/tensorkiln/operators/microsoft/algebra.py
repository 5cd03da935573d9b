"""Linear algebra and arithmetic that ONNX lacks."""

from __future__ import annotations

from tensorkiln.ir.types import INT32, UINT16, UINT32
from tensorkiln.maths.determinant import inverse
from tensorkiln.maths.products import matrix_product
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor

contributed("Inverse", "X:T -> Y:T")(inverse)


@contributed("MatMulInteger16", "A:Short B:OtherShort -> Y:Word")
def matmul_of_shorts(a: Tensor, b: Tensor) -> Tensor:
    sums = matrix_product(a.cast(INT32), b.cast(INT32))
    return sums.bitcast(UINT32) if a.dtype is b.dtype is UINT16 else sums
