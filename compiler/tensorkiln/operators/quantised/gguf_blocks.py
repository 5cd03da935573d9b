"""What the GGUF formats share: a table of them, and access to the fields of their blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.ir.types import F16, F32, INT8, INT32, UINT16
from tensorkiln.operators.quantised.bit_fields import join_fields, split_fields
from tensorkiln.primitives import Tensor


@dataclass(frozen=True)
class Blocks:
    """A matrix of bytes with a block in each row. Every method gives a matrix with the same rows."""

    rows: Tensor

    def bytes(self, start: int, size: int) -> Tensor:
        return self.rows.slice(1, start, size).cast(INT32)

    def signed(self, start: int, size: int) -> Tensor:
        return self.rows.slice(1, start, size).bitcast(INT8)

    def fields(self, start: int, size: int, bits: int, group: int = 1) -> Tensor:
        return split_fields(self.bytes(start, size), bits, group=group)

    def words(self, start: int, count: int, width: int = 2) -> Tensor:
        return join_fields(self.bytes(start, count * width), 8, width)

    def half(self, start: int) -> Tensor:
        return as_half(self.words(start, 1))


def as_half(bits: Tensor) -> Tensor:
    return bits.cast(UINT16).bitcast(F16).cast(F32)


def cover(coarse: Tensor, fine: Tensor) -> Tensor:
    """Each column of `coarse` as floats, repeated over its share of the columns of `fine`."""
    share = fine.shape[1] // coarse.shape[1]
    return coarse.cast(F32).at(fine.shape, lambda index: (index[0], index[1] // share))


def scaled(*levels: Tensor) -> Tensor:
    """The product of factors that are shared by ever fewer elements: a block's, its parts', and the values."""
    product = levels[0].cast(F32)
    for level in levels[1:]:
        product = cover(product, level) * level.cast(F32)
    return product


Decoder = Callable[[Blocks], Tensor]


@dataclass(frozen=True)
class Format:
    elements: int
    size: int
    decode: Decoder


FORMATS: dict[str, Format] = {}


def gguf_format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    """Registers the decoder of blocks that hold `elements` in `size` bytes."""
    return lambda decode: FORMATS.setdefault(f"gguf:{name}", Format(elements, size, decode)).decode
