"""Linear quantisation: a real number is `(stored - zero) * scale`."""

from __future__ import annotations

from tensorkiln.composites import dequantise, quantise
from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.types import BF16, F8E8M0, F16, F32, F64, INT32, UINT8, DType
from tensorkiln.maths.quantisation import spread, store
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, maximum, minimum, where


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
    x, scale = _rounded_to(real, x), spread(_rounded_to(real, scale), x, axis, block_size)
    zero = None if zero is None else spread(zero, x, axis, block_size, "the zero point")
    if dtype.is_integer and real in (F32, F64):
        return quantise(x, scale, zero, dtype)
    return store(_rounded_to(real, x / scale), zero, dtype, saturate=bool(saturate))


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
    return quantise(x, scale, zero, UINT8), scale, zero
