"""DequantizePacked, and the GGUF formats that hold each value in a field of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.types import F4E2M1, F8E4M3FN, F32, INT8, UINT8
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.quantised.gguf_blocks import FORMATS, Blocks, cover, gguf_format, scaled
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, concat, constant, take, where

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    check_choice("format", format, FORMATS)
    layout, dtype = FORMATS[format], read_dtype(output_dtype)
    if not dtype.is_float or dtype.bits < 16:
        raise InvalidError("bad-attribute", f"output_dtype cannot be {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise InvalidError("bad-attribute", f"the shape {list(shape)} is not rows of whole blocks of {layout.elements}")
    count = math.prod(shape) // layout.elements
    rows = x.conform((count * layout.size,), "the packed input").reshape((count, layout.size))
    return layout.decode(Blocks(rows)).reshape(shape).cast(dtype)


def _five_bits(block: Blocks, start: int) -> Tensor:
    return block.fields(start + 4, 16, 4, 16) | block.fields(start, 4, 1) << 4


gguf_format("q1_0", 128, 18)(lambda block: scaled(block.half(0), 2 * block.fields(2, 16, 1) - 1))
gguf_format("q2_0", 64, 18)(lambda block: scaled(block.half(0), block.fields(2, 16, 2) - 1))
gguf_format("q4_0", 32, 18)(lambda block: scaled(block.half(0), block.fields(2, 16, 4, 16) - 8))
gguf_format("q4_1", 32, 20)(lambda block: scaled(block.half(0), block.fields(4, 16, 4, 16)) + block.half(2))
gguf_format("q5_0", 32, 22)(lambda block: scaled(block.half(0), _five_bits(block, 2) - 16))
gguf_format("q5_1", 32, 24)(lambda block: scaled(block.half(0), _five_bits(block, 4)) + block.half(2))
gguf_format("q8_0", 32, 34)(lambda block: scaled(block.half(0), block.signed(2, 32)))
gguf_format("q8_1", 32, 36)(lambda block: scaled(block.half(0), block.signed(4, 32)))
gguf_format("q8_k", 256, 292)(lambda block: scaled(block.words(0, 1, 4).bitcast(F32), block.signed(4, 256)))
gguf_format("tq2_0", 256, 66)(lambda block: scaled(block.half(64), block.fields(0, 64, 2, 32) - 1))


@gguf_format("q2_k", 256, 84)
def _q2_k(block: Blocks) -> Tensor:
    parts, values = block.bytes(0, 16), block.fields(16, 64, 2, 32)
    return scaled(block.half(80), parts & 15, values) - cover(scaled(block.half(82), parts >> 4), values)


@gguf_format("q3_k", 256, 110)
def _q3_k(block: Blocks) -> Tensor:
    scales = block.fields(96, 8, 4, 8) | block.fields(104, 4, 2, 4) << 4
    values = block.fields(32, 64, 2, 32) | block.fields(0, 32, 1, 32) << 2
    return scaled(block.half(108), scales - 32, values - 4)


def _with_six_bit_ranges(block: Blocks, values: Tensor) -> Tensor:
    """Eight scales and eight offsets in twelve bytes: four of each whole, and four of each in the bits left over."""
    first, second, rest = block.bytes(4, 4), block.bytes(8, 4), block.bytes(12, 4)
    scales = concat([first & 63, rest & 15 | first >> 6 << 4], 1)
    offsets = concat([second & 63, rest >> 4 | second >> 6 << 4], 1)
    return scaled(block.half(0), scales, values) - cover(scaled(block.half(2), offsets), values)


@gguf_format("q4_k", 256, 144)
def _q4_k(block: Blocks) -> Tensor:
    return _with_six_bit_ranges(block, block.fields(16, 128, 4, 32))


@gguf_format("q5_k", 256, 176)
def _q5_k(block: Blocks) -> Tensor:
    return _with_six_bit_ranges(block, block.fields(48, 128, 4, 32) | block.fields(16, 32, 1, 32) << 4)


@gguf_format("q6_k", 256, 210)
def _q6_k(block: Blocks) -> Tensor:
    values = block.fields(0, 128, 4, 64) | block.fields(128, 64, 2, 32) << 4
    return scaled(block.half(208), block.signed(192, 16), values - 32)


@gguf_format("iq4_nl", 32, 18)
def _iq4_nl(block: Blocks) -> Tensor:
    return scaled(block.half(0), take(constant(_NONLINEAR_LEVELS, INT8), block.fields(2, 16, 4, 16), 0))


@gguf_format("iq4_xs", 256, 136)
def _iq4_xs(block: Blocks) -> Tensor:
    scales = block.fields(4, 4, 4) | block.fields(2, 2, 2) << 4
    return scaled(block.half(0), scales - 32, take(constant(_NONLINEAR_LEVELS, INT8), block.fields(8, 128, 4, 16), 0))


@gguf_format("tq1_0", 256, 54)
def _tq1_0(block: Blocks) -> Tensor:
    """A byte is a fraction of 256, whose digits in base 3 are the values."""
    runs = [(block.bytes(0, 32), 5), (block.bytes(32, 16), 5), (block.bytes(48, 4), 4)]
    shifted = concat([run * 3**place for run, digits in runs for place in range(digits)], 1)
    return scaled(block.half(52), ((shifted & 255) * 3 >> 8) - 1)


def _four_bit_floats(fields: Tensor) -> Tensor:
    return fields.cast(UINT8).bitcast(F4E2M1).cast(F32)


@gguf_format("mxfp4", 32, 17)
def _mxfp4(block: Blocks) -> Tensor:
    # The scale is 2 ** (exponent - 127). Half of it is a finite float for every exponent.
    exponent = block.bytes(0, 1)
    half_scale = where(exponent < 2, exponent + 1 << 21, exponent - 1 << 23).bitcast(F32)
    return scaled(half_scale, 2 * _four_bit_floats(block.fields(1, 16, 4, 16)))


@gguf_format("nvfp4", 64, 36)
def _nvfp4(block: Blocks) -> Tensor:
    # The scales are float8e4m3 without a sign. What would be NaN means 0, or 480 with the unused bit set.
    codes = block.bytes(0, 4)
    finite = (codes & 127).cast(UINT8).bitcast(F8E4M3FN).cast(F32)
    scales = where(codes.equal(127), 0, where(codes.equal(255), 480, finite))
    return scaled(scales, _four_bit_floats(block.fields(4, 32, 4, 8)))
