"""A product in bytes whose operands a run both computes, as attention's two are.

Each query, key and value has a step of its own, so a token that is masked takes no digits from the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import F32, INT8, INT32, INT64
from tensorkiln.packing.products import Packer
from tensorkiln.precision.prepared import LEAST_RANGE, levels, whole_row_levels
from tensorkiln.primitives import Tensor, maximum, tk, views, where
from tensorkiln.primitives.functions import arange, full
from tensorkiln.rewriting.walk import operands_of

_GROUP, _MIDDLE = 4, 128
# In each byte of a word, it turns a count from the lowest into two's complement.
_TOP_BITS = 0x80808080 - (1 << 32)
# 2¹⁶ over the golden ratio, whose multiples spread evenly over any run of keys.
_GOLDEN = 40503
# Rounding must take neither a weight of 0 nor the heaviest over an edge.
_MARGIN = 2.0**-10


def is_softmax_weights(rows: Value) -> bool:
    """As attention makes them, before it divides. None is negative."""
    factors = operands_of(Tensor(views.beneath(rows)[0]), tk.Mul)
    power = factors[0].value.producer if factors else None
    return power is not None and power.name in ("tk.lifted_exp", "tk.rough_lifted_exp")


def computed_in_bytes(a: Tensor, b: Tensor, packer: Packer) -> Tensor:
    return (_weighed_sum if is_softmax_weights(a.value) else _scores)(a, b, packer)


@dataclass(frozen=True)
class _Bytes:
    """`values * gain + offset`, rounded down, which lies from 0 to 255. A product sums along `axis`."""

    values: Tensor
    gain: Tensor
    offset: Tensor
    axis: int

    def sums(self) -> Tensor:
        """Of the signed bytes."""
        counted = self.values.apply("fma", self.gain, self.offset).cast(INT32)
        return (counted - _MIDDLE).sum(self.axis, keepdims=True)

    def words(self, *, is_signed: bool, blanks: bool = False) -> Tensor:
        """A word has a byte from each quarter of the axis, so that no lanes are shuffled.

        Quarters that would pass the end step back. One operand of a product `blanks` what is then met twice.
        """
        size = self.values.shape[self.axis]
        count, quarters = dims.ceildiv(size, _GROUP), []
        for place in range(_GROUP):
            start = place * count if size % _GROUP == 0 else dims.minimum(place * count, size - count)
            values, gain, offset = (self._part(x, start, count) for x in (self.values, self.gain, self.offset))
            if blanks and (repeated := place * count - start) != 0:
                is_new = arange(count, axis=self.axis, rank=values.rank) >= full((), repeated, INT64)
                gain = where(is_new, gain, 0)
            quarters.append(values.apply("fma", gain, offset).cast(INT32) << 8 * place)
        words = reduce(Tensor.__or__, quarters)
        return words ^ _TOP_BITS if is_signed else words

    def _part(self, x: Tensor, start: Dim, count: Dim) -> Tensor:
        return x if x.rank < -self.axis or x.shape[self.axis] == 1 else x.slice(self.axis, start, count)


def _step(x: Tensor, top: Tensor | int) -> Tensor:
    """For each row. If an element is not finite it is NaN, and so then is the product."""
    size = x.reduce("max_size", -1, keepdims=True)
    return maximum(size.apply("fma", 0, size), LEAST_RANGE) / top


def _total(rows: _Bytes, zero: int, columns: _Bytes, packer: Packer) -> Tensor:
    """`columns` may lie transposed."""
    is_signed = packer.format.rows is INT8
    words, sums = (x.move_axis(columns.axis, -2) for x in (columns.words(is_signed=True, blanks=True), columns.sums()))
    total = packer.multiply_words(rows.words(is_signed=is_signed), words)
    zero -= _MIDDLE * is_signed
    return (total - sums * zero if zero else total).cast(F32)


def _scores(queries: Tensor, keys: Tensor, packer: Packer) -> Tensor:
    top, key_top = levels(packer.format)
    zero, keys = (top + 1) // 2, keys.move_axis(-1, -2)
    query_steps, key_steps = _step(queries, top - zero), _step(keys, key_top)
    rows = _Bytes(queries, 1 / query_steps, queries.like(zero + 0.5), -1)
    columns = _Bytes(keys, 1 / key_steps, keys.like(_MIDDLE + 0.5), -1)
    return _total(rows, zero, columns, packer) * key_steps.move_axis(-1, -2) * query_steps


def _weighed_sum(weights: Tensor, values: Tensor, packer: Packer) -> Tensor:
    """A value's step goes into its weight, so that a heavy token with a small value leaves the others their digits."""
    (most, value_top), count = whole_row_levels(packer.format), values.shape[-2]
    # Among very many keys the weights are coarser, so that their sum fits 32 bits.
    top = full((), dims.minimum(int(INT32.highest) // value_top // dims.maximum(count, 1), most), INT64)
    value_steps = _step(values, value_top)
    weights = weights * value_steps.move_axis(-1, -2)
    steps = _step(weights, top.cast(F32))
    rows = _Bytes(weights, 1 / steps, _dither(count), -1)
    return _total(rows, 0, _Bytes(values, 1 / value_steps, values.like(_MIDDLE + 0.5), -2), packer) * steps


def _dither(count: Dim) -> Tensor:
    """Rounded to the nearest, the many light weights of a long row would all be lost."""
    spread = (arange(count).cast(INT32) * _GOLDEN + 0x8000 & 0xFFFF).cast(F32)
    return spread.apply("fma", (1 - 2 * _MARGIN) / 0x10000, _MARGIN)
