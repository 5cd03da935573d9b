"""The Mersenne Twister (Matsumoto and Nishimura, 1998), from which ONNX's reference draws a seeded dropout mask."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, UINT32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives import Tensor, kernel

_STATE, _MIDDLE = 624, 397


def twisted_uniform(seed: int, shape: Sequence[Dim]) -> Tensor:
    """What NumPy's `RandomState(seed).random_sample(shape)` gives. Each double takes two words of the stream."""
    count = dims.product(shape)

    def recur(build: Builder, words: Buffer) -> None:
        words[0] = seed
        with build.each(_STATE, start=1) as at:
            words[at] = (words[at - 1] ^ words[at - 1] >> 30) * 1812433253 + at.convert(UINT32)
        with build.each(2 * count) as at:
            joined = words[at] & 0x80000000 | words[at + 1] & 0x7FFFFFFF
            words[at + _STATE] = words[at + _MIDDLE] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DF

    (words,) = kernel(recur, [], [(UINT32, (_STATE + 2 * count,))])
    high, low = (_temper(words.slice(0, _STATE + first, count, 2)) for first in (0, 1))
    return (((high >> 5).cast(F64) * 2.0**26 + (low >> 6).cast(F64)) * 2.0**-53).reshape(shape)


def _temper(word: Tensor) -> Tensor:
    word = word ^ word >> 11
    word = word ^ word << 7 & 0x9D2C5680
    word = word ^ word << 15 & 0xEFC60000
    return word ^ word >> 18
