"""Matrix products."""

from __future__ import annotations

from tensorkiln.ir.types import F64, INT32, INT64
from tensorkiln.primitives import Tensor, matmul


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """Integers are exact, and wrap."""
    # Wrapping arithmetic gives the same low bits whatever the sign and the width.
    dtype = a.dtype if a.dtype.is_float else INT64 if a.dtype.bits == 64 else INT32
    return matmul(a.cast(dtype), b.cast(dtype)).cast(a.dtype)


def swap_last_axes(x: Tensor, when: int) -> Tensor:
    return x.move_axis(-1, -2) if when and x.rank > 1 else x


def scaled_product(a: Tensor, b: Tensor, c: Tensor | None, *, alpha: float, beta: float) -> Tensor:
    """`alpha * a @ b + beta * c`, which does not read `c` if `beta` is 0."""
    product = matrix_product(a, b)
    addend = None if c is None else c.broadcast_to(product.shape)
    is_whole = all(float(factor).is_integer() and abs(factor) < 2**63 for factor in (alpha, beta))
    dtype = a.dtype if a.dtype.is_float else INT64 if is_whole else F64
    scaled = product.cast(dtype) * alpha
    return (scaled if addend is None or beta == 0 else scaled + addend.cast(dtype) * beta).cast(a.dtype)
