"""Conversions between element types."""

from __future__ import annotations

import math

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.narrow_types import float_limits
from tensorkiln.ir.types import BOOL, F8E8M0, F16, F32, F64, INT64, STRING, UINT8, DType, Kind
from tensorkiln.maths.working_types import widen
from tensorkiln.operators.arguments import check_choice
from tensorkiln.operators.logic import is_nan
from tensorkiln.operators.registry import operator
from tensorkiln.operators.text.elementwise import format_numbers, parse_numbers
from tensorkiln.operators.unrounded import unrounded
from tensorkiln.primitives import Tensor, clip, where

_F64_MANTISSA, _F64_BIAS = 52, 1023
_E8M0_BIAS, _E8M0_NAN = 127, 0xFF
# What to add to an f64's bits so that dropping its mantissa rounds it to a power of two.
_ROUNDING = {"up": 2**_F64_MANTISSA - 1, "down": 0, "nearest": 2 ** (_F64_MANTISSA - 1)}


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """A float rounded to nearest even and held to the range of a type of at most 32 bits. As an integer NaN is 0."""
    x = widen(x)
    if dtype.is_float:
        largest = float(float_limits(dtype.numpy).max)
        return clip(x, -largest, largest).cast(dtype)
    # f32 cannot hold the ends of a 32-bit range.
    x = x.cast(F64) if dtype.bits > 16 else x
    return clip(where(is_nan(x), 0, x), dtype.lowest, dtype.highest).apply("round").cast(dtype)


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    size = abs(x.cast(F64))
    held = clip(size, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    exponent = (held.bitcast(INT64) + _ROUNDING[round_mode] >> _F64_MANTISSA) + (_E8M0_BIAS - _F64_BIAS)
    is_number = size <= math.inf if saturate else held.equal(size)
    return where(is_number, exponent, _E8M0_NAN).cast(UINT8).bitcast(F8E8M0)


def convert(x: Tensor, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """What `Cast` does."""
    check_choice("round_mode", round_mode, _ROUNDING)
    if dtype.kind is Kind.COMPLEX:
        raise InvalidError("bad-attribute", "there is no cast to a complex type")
    if dtype is STRING:
        return x if x.dtype is STRING else format_numbers(x)
    if x.dtype is STRING:
        x = parse_numbers(x, dtype)
    if x.dtype is F16 and dtype in (F32, F64):
        return unrounded(x).cast(dtype)
    if dtype is F8E8M0:
        return _to_power_of_two(x, saturate, round_mode)
    if saturate and dtype.is_float and dtype.bits == 8:
        return saturating_cast(x if x.dtype.is_float else x.cast(F32), dtype)
    if x.dtype.is_float and dtype.is_integer and dtype.is_storage_only:
        x = where((widen(x) > dtype.lowest - 1) & (widen(x) < dtype.highest + 1), widen(x), 0)
    return x.cast(dtype)


@operator("Cast", widens=False)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Floats round once, to nearest even. A float becomes an integer by truncation, and an integer wraps. A float that
    a 4- or 2-bit integer cannot hold gives 0, as in ml_dtypes. `saturate` holds infinities too, in every opset.
    """
    return convert(x, read_dtype(to), saturate=bool(saturate), round_mode=round_mode)


@operator("CastLike", widens=False)
def cast_like(x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, model.dtype, saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast", widens=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    """A boolean is one byte, and any byte but 0 becomes true."""
    dtype = read_dtype(to)
    source, target = (UINT8 if type is BOOL else type for type in (x.dtype, dtype))
    if source.bits != target.bits or dtype.kind is Kind.STRING:
        raise InvalidError(
            "type-mismatch", f"the {source.bits} bits of {x.dtype.numpy} cannot be read as {dtype.numpy}"
        )
    return x.cast(source).bitcast(target).cast(dtype)
