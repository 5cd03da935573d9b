"""Appending to a decoder's cache of keys or values."""

from __future__ import annotations

from tensorkiln.composites.definition import composite
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F16, F32, INT64, TensorType
from tensorkiln.primitives import Tensor, arange, replace_at, scatter, tk, views, where
from tensorkiln.primitives.definitions import RULES, expect
from tensorkiln.primitives.functions import joined
from tensorkiln.primitives.tensor import emit, emit_like


def append(past: Tensor, new: Tensor, axis: int) -> Tensor:
    """`past` and then `new`."""
    held = _as_held(past)
    return joined(tk.Append, [held, new.cast(held.dtype)], axis).cast(past.dtype)


def write_at(past: Tensor, new: Tensor, axis: int, first: Tensor, growth: Dim) -> Tensor:
    """What `past` holds before the position `first`, then `new`, then zeros. It is longer by `growth`."""
    held, nothing = _as_held(past), (0,) * past.rank
    room = held.pad(nothing, replace_at(nothing, axis, growth))
    places = first.broadcast_to([size if at == 0 else 1 for at, size in enumerate(past.shape)])
    return emit(tk.Append, [room, new.cast(held.dtype), places], axis=axis).cast(past.dtype)


def _as_held(past: Tensor) -> Tensor:
    """A cache of halves is extended as it is, and not widened whole."""
    source = views.beneath(past.value)[0].producer
    is_widened = isinstance(source, tk.Cast) and Tensor(source.operands[0]).dtype is F16
    return _narrowed_again(past) if is_widened and past.dtype is F32 else past


def _narrowed_again(x: Tensor) -> Tensor:
    alias = x.value.producer
    if not isinstance(alias, tk.Alias):
        return x.cast(F16)
    return emit_like(alias, [_narrowed_again(Tensor(alias.source))])


def _rule(
    past: TensorType, new: TensorType, first: TensorType | None = None, *, axis: int, result: object
) -> TensorType:
    whole = RULES[tk.Concat.NAME](past, new, axis=axis, result=None)
    expect(
        first in (None, TensorType(INT64, (past.shape[0], *[1] * (past.rank - 1)))), "needs a place in each sequence"
    )
    return whole if first is None else past


@composite(tk.Append, _rule)
def _append(past: Tensor, new: Tensor, first: Tensor | None = None, *, axis: int, result: object) -> Tensor:
    if first is None:
        return emit(tk.Concat, [past, new], axis=axis)
    kept = where(arange(past.shape[axis], axis=axis, rank=past.rank) < first, past, 0)
    places = first + arange(new.shape[axis], axis=axis, rank=past.rank)
    return scatter(kept, new, lambda index: replace_at(index, axis, places))
