"""Weights of four bits, which a product's kernel turns into bytes a word at a time, in the nearest cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.types import INT8, INT32, UINT8, TensorType
from tensorkiln.kernels.expansion import SLAB_STEPS
from tensorkiln.kernels.register_shapes import panel_width
from tensorkiln.packing.products import Packer, pad_axis, stored
from tensorkiln.primitives import Tensor, tabulate, tk
from tensorkiln.primitives.tensor import emit

_GROUP, _EACH_BYTE = 4, 0x01010101


@dataclass(frozen=True)
class Nibbles:
    """A weight is `lows + codes * steps` of its block of the depth, and fits a byte."""

    codes: Tensor
    lows: Tensor
    steps: Tensor
    column_sums: Tensor


def multiply_nibbles(rows: Tensor, weights: Nibbles, packer: Packer) -> Tensor:
    """Unsigned bytes by the weights, exactly."""
    format, (depth, columns) = packer.format, weights.codes.shape
    width = panel_width(dims.product(rows.shape[:-1]), columns, format, packer.target)
    words_in_block, slab = depth // weights.lows.shape[0] // _GROUP, _GROUP * SLAB_STEPS
    codes = pad_axis(weights.codes, 0, slab)
    shape = (dims.ceildiv(columns, width), codes.shape[0] // _GROUP, width)

    def packed(x: Tensor, words: dims.Dim) -> Tensor:
        """`x` has a row for so many words."""
        whole = pad_axis(pad_axis(x, 0, dims.bounds(SLAB_STEPS // words)[0]), 1, width)
        panels = stored(whole.reshape((whole.shape[0], shape[0], width)).move_axis(1, 0))
        return panels.at(shape, lambda at: (at[0], at[1] // words, at[2]))

    # A word holds one step's weights in the low halves of its bytes, and the next step's in the high halves.
    eights = codes.cast(INT32).reshape((shape[1] // 2, 2 * _GROUP, columns))
    pairs = reduce(
        Tensor.__or__, (eights.pick(1, at) << at % _GROUP * 8 + at // _GROUP * 4 for at in range(2 * _GROUP))
    )
    steps, lows = (
        _later(packed(x.cast(UINT8), words_in_block).cast(INT32)) for x in (weights.steps, weights.lows + 128)
    )
    shifted = _later(packed(pairs, 2) >> _later(tabulate(shape, _shift).cast(INT32)))
    # No byte carries into the next, since each holds its weight plus 128.
    raised = _later(_later(_later(shifted & 15 * _EACH_BYTE) * steps) + _later(lows * _EACH_BYTE))
    words = _later(raised ^ -0x7F7F7F80)
    is_signed = format.rows is INT8
    a = stored(pad_axis((rows ^ 0x80).bitcast(INT8) if is_signed else rows, -1, slab))
    result = TensorType(INT32, (*rows.shape[:-1], columns))
    operands = [a.reshape((*a.shape[:-1], shape[1], _GROUP)), words]
    total = emit(tk.Contract, operands, result, batch_rank=0, format=format.name)
    return total + weights.column_sums * 128 if is_signed else total


def _shift(at: Shape) -> dims.Dim:
    return at[1] % 2 * 4


def _later(x: Tensor) -> Tensor:
    """Left for the kernel to compute, unless it was small enough to fold at once."""
    if isinstance(x.value.producer, tk.Pointwise):
        x.value.producer.on_demand = Unit()
    return x
