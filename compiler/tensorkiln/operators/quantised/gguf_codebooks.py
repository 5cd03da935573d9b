"""The GGUF formats that hold runs of four or eight values as rows of a fixed codebook."""

from __future__ import annotations

import tomllib
from pathlib import Path

import numpy as np

from tensorkiln.ir.types import F32, INT8
from tensorkiln.operators.quantised.bit_fields import join_fields, split_fields
from tensorkiln.operators.quantised.gguf_blocks import Blocks, as_half, cover, gguf_format, scaled
from tensorkiln.primitives import Tensor, constant, take


def _look_up(codebook: str, rows: Tensor) -> Tensor:
    book = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))[codebook]
    table = np.take(book["levels"], [[int(digit) for digit in row] for row in book["rows"].split()])
    return take(constant(table, INT8), rows, 0).reshape((rows.shape[0], rows.shape[1] * table.shape[1])).cast(F32)


def _signs(masks: Tensor) -> Tensor:
    return 1 - 2 * split_fields(masks, 1)


def _even_signs(masks: Tensor) -> Tensor:
    """Eight signs from seven bits: the last makes the number of negatives even."""
    parity = masks
    for distance in (4, 2, 1):
        parity = parity ^ parity >> distance
    return _signs(masks | (parity & 1) << 7)


def _odd(x: Tensor) -> Tensor:
    return 2 * x + 1


def _with_sign_words(scale: Tensor, words: Tensor, magnitudes: Tensor) -> Tensor:
    """Each word serves 32 values, with four sets of signs and then a scale."""
    return scaled(scale, _odd(words >> 28 & 15), magnitudes, _even_signs(split_fields(words, 7, count=4)))


@gguf_format("iq2_xxs", 256, 66)
def _iq2_xxs(block: Blocks) -> Tensor:
    words = block.words(2, 16, 4)
    rows = split_fields(words.slice(1, 0, 8, 2), 8, count=4)
    return _with_sign_words(block.half(0) / 8, words.slice(1, 1, 8, 2), _look_up("iq2xxs", rows))


@gguf_format("iq3_xxs", 256, 98)
def _iq3_xxs(block: Blocks) -> Tensor:
    return _with_sign_words(block.half(0) / 4, block.words(66, 8, 4), _look_up("iq3xxs", block.bytes(2, 64)))


@gguf_format("iq2_xs", 256, 74)
def _iq2_xs(block: Blocks) -> Tensor:
    words = block.words(2, 32)
    magnitudes = _look_up("iq2xs", words & 511)
    return scaled(block.half(0) / 8, _odd(block.fields(66, 8, 4)), magnitudes, _even_signs(words >> 9))


@gguf_format("iq2_s", 256, 82)
def _iq2_s(block: Blocks) -> Tensor:
    magnitudes = _look_up("iq2s", block.bytes(2, 32) | block.fields(66, 8, 2) << 8)
    return scaled(block.half(0) / 8, _odd(block.fields(74, 8, 4)), magnitudes, _signs(block.bytes(34, 32)))


@gguf_format("iq3_s", 256, 110)
def _iq3_s(block: Blocks) -> Tensor:
    magnitudes = _look_up("iq3s", block.bytes(2, 64) | block.fields(66, 8, 1) << 8)
    return scaled(block.half(0), _odd(block.fields(106, 4, 4)), magnitudes, _signs(block.bytes(74, 32)))


def _nudged_ternary(rows: Tensor, is_down: Tensor) -> Tensor:
    values = _look_up("iq1s", rows)
    return values + cover(1 - 2 * is_down, values) / 8


@gguf_format("iq1_s", 256, 50)
def _iq1_s(block: Blocks) -> Tensor:
    words = block.words(34, 8)
    rows = block.bytes(2, 32) | split_fields(words, 3, count=4) << 8
    return scaled(block.half(0), _odd(words >> 12 & 7), _nudged_ternary(rows, words >> 15))


@gguf_format("iq1_m", 256, 56)
def _iq1_m(block: Blocks) -> Tensor:
    words, high = block.words(48, 4), block.fields(32, 16, 4)
    values = _nudged_ternary(block.bytes(0, 32) | (high & 7) << 8, high >> 3)
    return scaled(as_half(join_fields(words >> 12, 4, 4)), _odd(split_fields(words, 3, count=4)), values)
