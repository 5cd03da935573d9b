"""MurmurHash3, in its form of 32 bits (Appleby, 2011)."""

from __future__ import annotations

from tensorkiln.ir.types import INT64, STRING, UINT8, UINT32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import Tensor, kernel


def _turned(word: Register, bits: int) -> Register:
    return word << bits | word >> 32 - bits


def _scrambled(word: Register) -> Register:
    return _turned(word * 0xCC9E2D51, 15) * 0x1B873593


def _murmur(octets: Buffer, length: Register, seed: int) -> Register:
    build = octets.build
    state, word = build.variable(seed % 2**32, UINT32), build.variable(0, UINT32)
    with build.each(length) as at:
        word.value |= octets[at].convert(UINT32) << (at & 3).convert(UINT32) * 8
        with build.when((at & 3).equal(3)):
            state.value, word.value = _turned(state.value ^ _scrambled(word.value), 13) * 5 + 0xE6546B64, 0
    mixed = state.value ^ _scrambled(word.value) ^ length.convert(UINT32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        mixed = (mixed ^ mixed >> shift) * factor
    return mixed


def murmur_hash(x: Tensor, seed: int) -> Tensor:
    """Of each number's bytes, or each string's."""

    def hash_each(build: Builder, source: Buffer, hashes: Buffer) -> None:
        with build.each(x.count) as at:
            if x.dtype is STRING:
                # A string is its length in 8 bytes, and then its own.
                record = build.memory_at(source[at], INT64)
                hashes[at] = _murmur(record.offset(1, UINT8), build.index(record[0]), seed)
            else:
                hashes[at] = _murmur(source.offset(at, UINT8), build.index(x.dtype.size), seed)

    return kernel(hash_each, [x], [(UINT32, x.shape)])[0]
