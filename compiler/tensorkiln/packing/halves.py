"""Operands of bfloat16."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import BF16, INT32, UINT16, TensorType
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit, emit_like

# Of a tensor that is more than this many times a view of it, only the view is converted.
_MAX_UNUSED = 4


def is_widened_half(value: Value) -> bool:
    """Whether it is what a model of bfloat16 multiplies."""
    cast = views.beneath(value)[0].producer
    return isinstance(cast, tk.Cast) and tensor_type(cast.operands[0]).dtype is BF16


def halved(x: Tensor) -> Tensor:
    """It is converted beneath its views, and so by the kernel that makes it."""
    producer = x.value.producer
    if isinstance(producer, tk.Cast) and tensor_type(producer.operands[0]).dtype is BF16:
        return Tensor(producer.operands[0])
    if isinstance(producer, tk.Alias):
        source = Tensor(producer.source)
        if dims.less(_MAX_UNUSED * x.count, source.count) != 1 or isinstance(source.value.producer, tk.Cast):
            return emit_like(producer, [halved(source)])
    return x.cast(BF16) if is_constant(views.beneath(x.value)[0]) else _quickly(x)


def _quickly(x: Tensor) -> Tensor:
    return emit(tk.Cast, [x], TensorType(BF16, x.shape), flushes=True)


def in_pairs(b: Tensor, *, along_depth: bool) -> Tensor:
    """Each two rows of a matrix of floats as one of words. The vectors go `along_depth` if memory does."""
    b, axis = (b.move_axis(-1, -2), -1) if along_depth else (b, -2)
    even, odd = (_quickly(b.slice(axis, first, b.shape[axis] // 2, 2)).bitcast(UINT16).cast(INT32) for first in (0, 1))
    words = even | odd << 16
    return words.move_axis(-1, -2) if along_depth else words
