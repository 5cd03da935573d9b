"""The types in which arithmetic is done."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, F64, INT64, STRING, DType
from tensorkiln.primitives import Tensor, constant, maximum, where


def widen(x: Tensor) -> Tensor:
    """A float in a type that has arithmetic."""
    return x.cast(F32) if x.dtype.is_storage_only else x


def as_real(x: Tensor) -> Tensor:
    """Floats as they are, and integers in the float type that holds the most of them."""
    return x if x.dtype.is_float else x.cast(F64)


def whole_part(x: Tensor) -> Tensor:
    """`x` as i64. A float that is too large for any size or index, or is NaN, stays too large."""
    if not x.dtype.is_float:
        return x.cast(INT64)
    beyond = 2.0 * dims.MAX_SIZE
    return where(widen(x) < beyond, maximum(widen(x), -beyond), beyond).cast(INT64)


def zero_of(dtype: DType) -> Tensor:
    return constant("" if dtype is STRING else 0, dtype)
