"""Small codes packed into words."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64, UINT8, UINT32, UINT64, DType
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.padding import fit_last_axis
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, as_size, constant, maximum, require, tabulate


@dataclass(frozen=True)
class _Code:
    """Each group of `length` digits in base `radix` is one number."""

    radix: int
    length: int

    @property
    def bits(self) -> int:
        return int(self.radix**self.length - 1).bit_length()

    @property
    def dtype(self) -> DType:
        return UINT32 if self.bits <= 32 else UINT64

    def place_values(self) -> Tensor:
        return constant([self.radix**place for place in range(self.length)], self.dtype)


def _read_code(bits: int | None, radix: int | None, group_size: int | None) -> _Code:
    if bits is not None and radix is None and group_size is None:
        check_choice("bits", bits, range(1, 9))
        return _Code(2**bits, 1)
    if bits is not None or radix is None or group_size is None:
        raise InvalidError("bad-attribute", "give either bits, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size <= INT64.highest):
        raise InvalidError("bad-attribute", f"groups of {group_size} digits in base {radix} are not allowed")
    return _Code(radix, group_size)


def _regroup(fields: Tensor, bits: int, new_bits: int, count: Dim) -> Tensor:
    """The last axis is a stream of fields of `bits`, lowest bit first. This gives its first `count` of `new_bits`."""
    sources = dims.ceildiv(new_bits + bits - math.gcd(bits, new_bits), bits)
    shifts = tabulate((sources, count), lambda at: at[0] * bits - at[1] * new_bits % bits)
    padded = fit_last_axis(fields, dims.ceildiv(count * new_bits, bits) + sources)
    parts = padded.at((*fields.shape[:-1], sources, count), lambda at: (*at[:-2], at[-1] * new_bits // bits + at[-2]))
    moved = (parts << maximum(shifts, 0).cast(fields.dtype)) >> maximum(-shifts, 0).cast(fields.dtype)
    return (moved & (1 << new_bits) - 1).sum(-2)


@operator("Pack", since=29)
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    check_choice("output_type", output_type, (UINT8.onnx, UINT32.onnx))
    code, word = _read_code(bits, radix, group_size), UINT8 if output_type == UINT8.onnx else UINT32
    rows = x.move_axis(axis, -1)
    groups = dims.ceildiv(rows.shape[-1], code.length)
    digits = fit_last_axis(rows, groups * code.length).reshape((*rows.shape[:-1], groups, code.length))
    numbers = (digits.cast(code.dtype) * code.place_values()).sum(-1)
    words = _regroup(numbers, code.bits, word.bits, dims.ceildiv(groups * code.bits, word.bits))
    return words.cast(word).move_axis(-1, axis)


@operator("Unpack", since=29)
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Tensor:
    code, rows, length = _read_code(bits, radix, group_size), x.move_axis(axis, -1), as_size(count.dim(), "count")
    groups = dims.ceildiv(length, code.length)
    words = dims.ceildiv(groups * code.bits, x.dtype.bits)
    require(dims.equal(rows.shape[-1], words), length, " codes take ", words, " words, but there are ", rows.shape[-1])
    codes = _regroup(rows.cast(code.dtype), x.dtype.bits, code.bits, groups)
    if code.length > 1:
        digits = (codes.unsqueeze(-1) / code.place_values()).apply("rem", code.radix)
        codes = digits.reshape((*rows.shape[:-1], groups * code.length)).slice(-1, 0, length)
    return codes.cast(UINT8).move_axis(-1, axis)
