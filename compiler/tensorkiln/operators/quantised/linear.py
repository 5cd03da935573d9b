"""Linear quantisation: a real number is `(stored - zero) * scale`."""

from __future__ import annotations

from typing import TypeGuard

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.types import BF16, F8E8M0, F16, F32, F64, INT32, UINT8, DType
from tensorkiln.maths.casts import saturating_cast
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, maximum, minimum, replace_at, require, where


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0, what: str = "the scale") -> Tensor:
    """A scale or a zero point for the whole of `x`, an axis or blocks along it, ready to broadcast against `x`."""
    if block_size < 0:
        raise InvalidError("bad-attribute", f"block_size cannot be {block_size}")
    if parameter.count == 1 or 0 in (parameter.rank, x.rank):
        return parameter.scalar()
    axis = 0 if x.rank == 1 else x.axis(axis)
    if block_size:
        blocks = parameter.conform(replace_at(x.shape, axis, dims.ceildiv(x.shape[axis], block_size)), what)
        return blocks.at(x.shape, lambda index: replace_at(index, axis, index[axis] // block_size))
    size = x.shape[axis]
    suits = dims.either(dims.equal(parameter.count, size), dims.equal(parameter.count, 1)) * (parameter.rank == 1)
    require(suits, f"{what} has shape ", parameter.shape, f", but axis {axis} of the input has size ", size)
    return parameter.broadcast_to((size,)).reshape((size, *(1,) * (x.rank - 1 - axis)))


def _is_needed(zero: Tensor | None) -> TypeGuard[Tensor]:
    known = None if zero is None else zero.array()
    return zero is not None and (known is None or bool(known.any()))


def centre(x: Tensor, zero: Tensor | None) -> Tensor:
    """`x - zero`, exactly: as i32, or as f32 for the small floats."""
    wide = F32 if x.dtype.is_float else INT32
    return x.cast(wide) - zero.cast(wide) if _is_needed(zero) else x.cast(wide)


def dequantise(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return centre(x, zero).cast(F32) * scale


def dequantise_whole(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """With one scale and one zero point for all of `x`."""
    return dequantise(x, scale.scalar().cast(F32), None if zero is None else zero.scalar())


def store(steps: Tensor, zero: Tensor | None, dtype: DType, *, saturate: bool = True) -> Tensor:
    """The value of `dtype` that lies `steps` from `zero`, to the nearest even and within range.

    As an integer NaN is the lowest, as in ONNX Runtime.
    """
    if dtype.is_float or dtype.bits > 16:
        steps = steps if dtype.is_float or zero is None else steps.apply("round")
        shifted = steps if zero is None else steps + zero.cast(steps.dtype)
        return shifted.cast(dtype) if not saturate and dtype.bits == 8 else saturating_cast(shifted, dtype)
    offset = zero.cast(steps.dtype) if _is_needed(zero) else steps.like(0)
    low, high = dtype.lowest - offset, dtype.highest - offset
    above = where(low < steps, steps, low)
    whole = where(above < high, above, high).apply("quantise")
    return (whole + offset if _is_needed(zero) else whole).cast(dtype)


def _rounded_to(precision: DType, x: Tensor) -> Tensor:
    return x.cast(precision).cast(F64 if precision is F64 else F32)


def _chosen_type(name: str, code: int, default: DType, allowed: tuple[DType, ...]) -> DType:
    dtype = read_dtype(code) if code else default
    if dtype not in allowed:
        raise InvalidError("bad-attribute", f"{name} is {dtype}, and must be one of {list(allowed)}")
    return dtype


@operator("QuantizeLinear", widens=False)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """The division is rounded to the scale's type, or to `precision`. With an int32 scale it is done in double."""
    dtype = read_dtype(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype is not dtype:
        raise InvalidError("type-mismatch", f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    if not ((dtype.is_integer and dtype.bits <= 16) or (dtype.is_float and dtype.bits <= 8)) or dtype is F8E8M0:
        raise InvalidError("bad-attribute", f"output_dtype cannot be {dtype}")
    natural = {INT32: F64, F8E8M0: F32}.get(scale.dtype, scale.dtype)
    real = _chosen_type("precision", precision, natural, (F16, BF16, F32, F64))
    steps = _rounded_to(real, _rounded_to(real, x) / spread(_rounded_to(real, scale), x, axis, block_size))
    zero = None if zero is None else spread(zero, x, axis, block_size, "the zero point")
    return store(steps, zero, dtype, saturate=bool(saturate))


@operator("DequantizeLinear", widens=False)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    """The product is taken in float, and rounded once."""
    dtype = _chosen_type("output_dtype", output_dtype, F32 if scale.dtype is F8E8M0 else scale.dtype, (F16, BF16, F32))
    zero = None if zero is None else spread(zero, x, axis, block_size, "the zero point")
    return dequantise(x, spread(scale.cast(F32), x, axis, block_size), zero).cast(dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = minimum(x.min(), 0).apply("loose"), maximum(x.max(), 0).apply("loose")
    scale = where(high.equal(low), 1, (high - low) / UINT8.highest)
    zero = store(-low / scale, None, UINT8)
    return store(x / scale, zero, UINT8), scale, zero
