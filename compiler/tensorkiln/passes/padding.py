"""Lets a convolution take the zeros that a model pads its image with, as those from TensorFlow and causal ones do."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import known_number
from tensorkiln.primitives.tensor import emit_like
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import rewrite


def absorb_padding(module: Operation, context: Context) -> Operation:
    return rewrite(module, tk.Conv, _without_pad)


def _without_pad(conv: tk.Conv, operands: list[Tensor]) -> Tensor | None:
    padded, weights = operands
    order = views.memory_order(padded.value) or range(padded.rank)
    pad = padded.transpose(order).value.producer
    if not isinstance(pad, tk.Pad) or not padded.dtype.is_float or known_number(pad.operands[1]) != 0:
        return None
    back = [order.index(axis) for axis in range(padded.rank)]
    x, before = Tensor(pad.operands[0]).transpose(back), [pad.before[axis] for axis in back]
    after = [new - old - start for new, old, start in zip(padded.shape, x.shape, before, strict=True)]
    if {before[0], after[0], before[-1], after[-1]} != {0} or not all(map(dims.never_negative, (*before, *after))):
        return None
    starts = tuple(own + added for own, added in zip(conv.before, before[1:-1], strict=True))
    return emit_like(conv, [x, weights], before=starts)
