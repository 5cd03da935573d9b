"""Linear quantisation: a real number is `(stored - zero) * scale`.

The scale and the zero point have the shape of the whole. As views they serve a tensor, an axis or a block alike.
"""

from __future__ import annotations

from tensorkiln.composites.definition import composite
from tensorkiln.ir.types import F32, F64, INT32, DType, TensorType
from tensorkiln.primitives import Tensor, broadcast_together, tk, where
from tensorkiln.primitives.constants import known_number
from tensorkiln.primitives.definitions import expect
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.tensor import emit


def quantise(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """To an integer of at most 16 bits: to the nearest even, and within range. NaN is the lowest."""
    operands = broadcast_together(x, scale, *_if_needed(zero))
    return emit(tk.Quantise, operands, TensorType(dtype, operands[0].shape))


def dequantise(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """To f32. The difference is exact, so the product is all that rounds."""
    return emit(tk.Dequantise, broadcast_together(x, scale, *_if_needed(zero)))


def centre(x: Tensor, zero: Tensor | None) -> Tensor:
    """`x - zero`, exactly: as i32, or as f32 for the small floats."""
    wide = F32 if x.dtype.is_float else INT32
    return x.cast(wide) - zero.cast(wide) if zero is not None and _if_needed(zero) else x.cast(wide)


def steps_from_zero(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """What `quantise` gives, less the zero point, as a float."""
    steps, offset = x if known_number(scale.value) == 1 else x / scale, _offset(x, zero)
    low, high = dtype.lowest - offset, dtype.highest - offset
    above = where(low < steps, steps, low)
    return where(above < high, above, high).apply("nearest_step")


def _if_needed(zero: Tensor | None) -> list[Tensor]:
    known = None if zero is None else compact(zero).array()
    return [] if zero is None or (known is not None and not known.any()) else [zero]


def _offset(x: Tensor, zero: Tensor | None) -> Tensor:
    return x.like(0) if zero is None else compact(zero).cast(x.dtype)


def _check_parameters(x: TensorType, scale: TensorType, zero: TensorType | None) -> None:
    expect(x.shape == scale.shape == (zero or x).shape, "the operands must have one shape")
    expect(all(each.dtype.is_float or each.dtype.is_integer for each in (x, zero or x)), "takes only real numbers")


def _quantised(x: TensorType, scale: TensorType, zero: TensorType | None = None, *, result: TensorType) -> TensorType:
    _check_parameters(x, scale, zero)
    expect(x.dtype is scale.dtype and x.dtype in (F32, F64), "the scale must have the operand's type of float")
    expect(result.dtype.is_integer and result.dtype.bits <= 16, "must give an integer of at most 16 bits")
    return TensorType(result.dtype, x.shape)


@composite(tk.Quantise, _quantised)
def _quantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, result: TensorType) -> Tensor:
    steps = steps_from_zero(x, scale, zero, result.dtype)
    return (steps if zero is None else steps + _offset(x, zero)).cast(result.dtype)


def _dequantised(x: TensorType, scale: TensorType, zero: TensorType | None = None, *, result: object) -> TensorType:
    _check_parameters(x, scale, zero)
    expect(scale.dtype is F32, "the scale must be f32")
    return scale


@composite(tk.Dequantise, _dequantised)
def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, result: object) -> Tensor:
    return centre(x, None if zero is None else compact(zero)).cast(F32) * scale
