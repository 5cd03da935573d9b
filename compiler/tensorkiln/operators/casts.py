"""Conversions between element types."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.types import F16, F32, F64, STRING, DType, Kind
from tensorkiln.maths.casts import POWER_ROUNDINGS, cast_number, reinterpret
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.strings import format_numbers, parse_numbers
from tensorkiln.operators.registry import operator
from tensorkiln.operators.unrounded import unrounded
from tensorkiln.primitives import Tensor


def convert(x: Tensor, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """What `Cast` does."""
    check_choice("round_mode", round_mode, POWER_ROUNDINGS)
    if dtype.kind is Kind.COMPLEX:
        raise InvalidError("bad-attribute", "there is no cast to a complex type")
    if dtype is STRING:
        return x if x.dtype is STRING else format_numbers(x)
    if x.dtype is STRING:
        x = parse_numbers(x, dtype)
    if x.dtype is F16 and dtype in (F32, F64):
        return unrounded(x).cast(dtype)
    return cast_number(x, dtype, saturates=saturate, power_rounding=round_mode)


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
    return reinterpret(x, read_dtype(to))
