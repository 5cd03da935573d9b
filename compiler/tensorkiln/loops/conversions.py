"""Conversions to and from the types that are only stored: small floats, and integers narrower than a byte."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorkiln.ir.narrow_types import float_limits
from tensorkiln.ir.types import BF16, F8E8M0, F16, F32, F64, INT8, INT32, UINT8, UINT16, UINT32, DType, Kind
from tensorkiln.loops.registers import Register, register_type

_F32_MANTISSA, _F32_BIAS = 23, 127


@dataclass(frozen=True)
class _Format:
    """A small float. `largest`, `overflow` and `nan` are bit patterns."""

    mantissa: int
    bias: int
    sign: int
    largest: int
    overflow: int
    nan: int
    has_infinity: bool
    has_negative_zero: bool


@cache
def _format(dtype: DType) -> _Format:
    info = float_limits(dtype.numpy)
    samples = np.array([info.max, np.inf, np.nan, -0.0], np.float32).astype(dtype.numpy)
    largest, overflow, nan, negative_zero = map(int, samples.view(f"u{dtype.size}"))
    has_infinity = bool(np.isinf(samples.astype(np.float32)[1]))
    sign = 1 << dtype.bits - 1
    return _Format(info.nmant, 1 - info.minexp, sign, largest, overflow, nan, has_infinity, negative_zero != 0)


def cast(x: Register, dtype: DType, *, native_f16: bool = False) -> Register:
    """Floats round to nearest even and overflow as their format does. Integers wrap."""
    if x.dtype is dtype:
        return x
    if x.dtype.is_storage_only:
        x = _decode_float(x, native_f16) if x.dtype.is_float else _decode_integer(x)
    if not dtype.is_storage_only:
        return x.convert(dtype)
    if dtype.is_integer:
        return (x.convert(UINT8) & (1 << dtype.bits) - 1).bitcast(dtype)
    single = x.convert(F32) if x.dtype is F32 or x.dtype.bits <= 16 else _round_to_odd(x.convert(F64))
    return _encode_float(single, dtype, native_f16)


def _decode_integer(x: Register) -> Register:
    unused = 8 - x.dtype.bits
    return x.bitcast(INT8 if x.dtype.kind is Kind.SIGNED else UINT8) << unused >> unused


def _round_to_odd(x: Register) -> Register:
    """To f32, marking an inexact result in the last bit, so that rounding it again is rounding once."""
    nearest = x.convert(F32)
    back = nearest.convert(F64)
    towards_zero = nearest.bitcast(INT32) - (abs(back) > abs(x)).convert(INT32)
    return (towards_zero | back.unequal(x).convert(INT32)).bitcast(F32)


def _decode_float(x: Register, native_f16: bool) -> Register:
    if x.dtype is F16 and native_f16:
        half = x.build.shared("arith.bitcast", [x.value], register_type(F16, x.lanes), {})
        return Register(x.build, x.build.shared("arith.extf", [half], register_type(F32, x.lanes), {}), F32, x.lanes)
    bits = x.bitcast(UINT16 if x.dtype.size == 2 else UINT8).convert(UINT32)
    if x.dtype is BF16:
        return (bits << 16).bitcast(F32)
    if x.dtype is F8E8M0:
        # The exponent alone, but 0 is 2**-127 and 255 is NaN: both set the top bit of f32's mantissa.
        is_special = bits.equal(0) | bits.equal(255)
        return (bits << _F32_MANTISSA | is_special.convert(UINT32) << _F32_MANTISSA - 1).bitcast(F32)
    format = _format(x.dtype)
    magnitude = bits & format.sign - 1
    # Scaling moves the exponent to f32's bias, and normalises subnormals on the way.
    value = (magnitude << _F32_MANTISSA - format.mantissa).bitcast(F32) * 2.0 ** (_F32_BIAS - format.bias)
    is_nan = magnitude > format.largest if format.has_negative_zero else bits.equal(format.sign)
    value = is_nan.select(value.like(np.nan), value)
    if format.has_infinity:
        value = magnitude.equal(format.overflow).select(value.like(np.inf), value)
    return (value.bitcast(UINT32) | (bits & format.sign) << 32 - x.dtype.bits).bitcast(F32)


def truncated(x: Register, dtype: DType) -> Register:
    """From f32 to a half type, by the processor's own instruction."""
    half = x.build.shared("arith.truncf", [x.value], register_type(dtype, x.lanes), {})
    return x.build.pure("arith.bitcast", [Register(x.build, half, dtype, x.lanes)], dtype, x.lanes)


def _encode_float(x: Register, dtype: DType, native_f16: bool) -> Register:
    if dtype is F16 and native_f16:
        return truncated(x, F16)
    format = _format(dtype)
    dropped = _F32_MANTISSA - format.mantissa
    magnitude = abs(x).bitcast(UINT32)
    rounded = magnitude + ((1 << dropped - 1) - 1) + (magnitude >> dropped & 1)
    bits = (rounded >> dropped) - (_F32_BIAS - format.bias << format.mantissa)
    if format.bias < _F32_BIAS:
        # Next to this number f32's spacing is the format's smallest, so the addition rounds a subnormal for us.
        aligner = x.like(2.0 ** (1 - format.bias + dropped))
        subnormal = (abs(x) + aligner).bitcast(UINT32) - aligner.bitcast(UINT32)
        bits = (abs(x) < 2.0 ** (1 - format.bias)).select(subnormal, bits)
    bits = (bits > format.largest).select(bits.like(format.overflow), bits)
    signed = bits | x.bitcast(UINT32) >> 32 - dtype.bits & format.sign
    bits = signed if format.has_negative_zero else bits.equal(0).select(bits, signed)
    bits = x.unequal(x).select(bits.like(format.nan), bits)
    return bits.convert(UINT16 if dtype.size == 2 else UINT8).bitcast(dtype)
