"""Conversions between element types."""

from __future__ import annotations

import math

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.narrow_types import float_limits
from tensorkiln.ir.types import BOOL, F8E8M0, F32, F64, INT64, UINT8, DType, Kind
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.maths.working_types import widen
from tensorkiln.primitives import Tensor, clip, where

_F64_MANTISSA, _F64_BIAS = 52, 1023
_E8M0_BIAS, _E8M0_NAN = 127, 0xFF
# What to add to an f64's bits so that dropping its mantissa rounds it to a power of two.
POWER_ROUNDINGS = {"up": 2**_F64_MANTISSA - 1, "down": 0, "nearest": 2 ** (_F64_MANTISSA - 1)}


def cast_number(x: Tensor, dtype: DType, *, saturates: bool, power_rounding: str = "nearest") -> Tensor:
    """As `Tensor.cast`, for the narrow types too. Only 8-bit floats saturate, and only f8e8m0 has a choice of rounding.

    A float that an integer of under 8 bits cannot hold gives 0.
    """
    if dtype is F8E8M0:
        return _to_power_of_two(x, saturates, power_rounding)
    if saturates and dtype.is_float and dtype.bits == 8:
        return saturating_cast(x if x.dtype.is_float else x.cast(F32), dtype)
    if x.dtype.is_float and dtype.is_integer and dtype.is_storage_only:
        x = where((widen(x) > dtype.lowest - 1) & (widen(x) < dtype.highest + 1), widen(x), 0)
    return x.cast(dtype)


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """A float rounded to nearest even and held to the range of a type of at most 32 bits. As an integer NaN is 0."""
    x = widen(x)
    if dtype.is_float:
        largest = float(float_limits(dtype.numpy).max)
        return clip(x, -largest, largest).cast(dtype)
    # f32 cannot hold the ends of a 32-bit range.
    x = x.cast(F64) if dtype.bits > 16 else x
    return clip(where(is_nan(x), 0, x), dtype.lowest, dtype.highest).apply("round").cast(dtype)


def round_into(y: Tensor, dtype: DType) -> Tensor:
    """Floats as `dtype`. For an integer they are rounded to nearest even, and saturate."""
    if not dtype.is_integer:
        return y.cast(dtype)
    if dtype.bits <= 32:
        return saturating_cast(y, dtype)
    return where(
        y < float(dtype.highest), clip(y, dtype.lowest, dtype.highest).apply("round").cast(dtype), dtype.highest
    )


def _to_power_of_two(x: Tensor, saturates: bool, rounding: str) -> Tensor:
    size = abs(x.cast(F64))
    held = clip(size, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    exponent = (held.bitcast(INT64) + POWER_ROUNDINGS[rounding] >> _F64_MANTISSA) + (_E8M0_BIAS - _F64_BIAS)
    is_number = size <= math.inf if saturates else held.equal(size)
    return where(is_number, exponent, _E8M0_NAN).cast(UINT8).bitcast(F8E8M0)


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """A boolean is one byte, and any byte but 0 becomes true."""
    source, target = (UINT8 if type is BOOL else type for type in (x.dtype, dtype))
    if source.bits != target.bits or dtype.kind is Kind.STRING:
        raise InvalidError(
            "type-mismatch", f"the {source.bits} bits of {x.dtype.numpy} cannot be read as {dtype.numpy}"
        )
    return x.cast(source).bitcast(target).cast(dtype)
