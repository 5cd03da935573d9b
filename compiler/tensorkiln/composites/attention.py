"""Attention: the softmax of some scores along their last axis, as the weights of a sum of values.

How the scores come about stays outside, since models mask, cap and bias them in too many ways.
"""

from __future__ import annotations

from tensorkiln.composites.definition import composite
from tensorkiln.composites.softmax import check_rows, decomposed, for_each_row, weigh
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, INT32, TensorType
from tensorkiln.loops.elementary import LIFT
from tensorkiln.primitives import Tensor, matmul, maximum, minimum, tk, views, where
from tensorkiln.primitives.definitions import expect
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.tensor import emit

# From this many queries on, storing all the scores costs more than packing the shared keys for each head.
_LONG_HEAD = 256
# For so few, finding room for the values would take longer than dividing the weights.
_FEW_QUERIES = 4
_LARGEST_SUM = 2.0**126
_EXPONENT_BITS = 0x7F800000


def attend(scores: Tensor, values: Tensor, sink: Tensor | None = None, rescues: tk.Rescue = "none") -> Tensor:
    """The values have the scores' batch axes, or none; or at rank 4, heads that those of the scores share equally."""
    operands = [scores, values, *for_each_row(sink, scores, [scores.rank - 1])]
    return emit(tk.Attention, operands, rescues=rescues, divides_last=False)


def grouped_product(rows: Tensor, shared: Tensor) -> Tensor:
    """Short heads of `rows` that share a head of `shared` become one tall matrix, so that it is read only once.

    Long ones stay apart, which lets their scores be computed a tile at a time.
    """
    if shared.rank != 4 or rows.shape[1] == shared.shape[1]:
        return matmul(rows, shared)
    (batch, heads, length, depth), groups = rows.shape, shared.shape[1]
    if isinstance(heads, int) and isinstance(groups, int) and heads and dims.at_most(_LONG_HEAD, length) == 1:
        repeated = shared.at(
            (shared.shape[0], heads, *shared.shape[2:]), lambda at: (at[0], at[1] // (heads // groups), *at[2:])
        )
        return matmul(rows, repeated)
    tall = rows.reshape((batch, groups, heads // groups * length, depth))
    return matmul(tall, shared).reshape((batch, heads, length, shared.shape[3]))


def _rule(
    scores: TensorType,
    values: TensorType,
    sink: TensorType | None = None,
    *,
    rescues: str,
    divides_last: bool,
    result: object,
) -> TensorType:
    check_rows(scores, [scores.rank - 1], sink, rescues)
    expect(scores.dtype is values.dtype and scores.shape[-1] == values.shape[-2], "must have a value for each score")
    alike = 1 if values.rank == 4 else values.rank - 2
    expect(values.rank in (2, scores.rank) and scores.shape[:alike] == values.shape[:alike], "the batches must agree")
    expect(scores.dtype is F32 or not divides_last, "divides last only in f32")
    return TensorType(scores.dtype, (*scores.shape[:-1], values.shape[-1]))


@composite(tk.Attention, _rule)
def _attend(
    scores: Tensor,
    values: Tensor,
    sink: Tensor | None = None,
    *,
    rescues: tk.Rescue,
    divides_last: bool,
    result: object,
) -> Tensor:
    axes = [scores.rank - 1]
    if not divides_last or dims.at_most(scores.shape[-2], _FEW_QUERIES) == 1:
        return grouped_product(decomposed(scores, sink, axes=axes, rescues=rescues), values)
    order = views.memory_order(values.value)
    # Heads are packed apart anyway. Their room is then found in that copy, and the values are stored only once.
    values = emit(tk.Copy, [values]) if order and order[-1] == values.rank - 1 and order != sorted(order) else values
    # The weights are scaled up as far as the values leave room: subnormal operands slow a product a hundredfold.
    weights, total = weigh(scores, axes, sink, rescues, _room_for(values))
    share = 1 / total.apply("loose")
    mixed = grouped_product(weights, values) * share
    return where(share.equal(share), mixed, 0) if rescues == "all" else mixed


def _room_for(values: Tensor) -> Tensor:
    """The largest power of two, up to 1, that scales lifted weights so that no sum of the values overflows."""
    largest = compact(values).reduce("max_size").apply("loose")
    largest = where(largest < 2 * _LARGEST_SUM, maximum(largest, 1), 2 * _LARGEST_SUM)
    room = minimum(_LARGEST_SUM / 2**LIFT / largest / values.shape[-2], 1)
    return (room.bitcast(INT32) & _EXPONENT_BITS).bitcast(F32)
