"""Sinks transpositions through whatever does not care, until they meet and cancel.

Convolutions and pools are written channels-last between two transpositions. After this pass a network of them is
channels-last throughout.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.definitions import apply_map, axis_symbols
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit, emit_like
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import rewrite

_SINKS = (tk.Pointwise, tk.AlongAxes, tk.Reduce, tk.Pad, tk.Concat, tk.Gather)
_HAVE_NO_LAYOUT = (tk.Stored, tk.Iota, tk.Dims)
# With this many, a window's taps fill a vector by themselves.
_MANY_TAPS = 16
_SHORTEST_ROW = 8


def choose_layout(module: Operation, context: Context) -> Operation:
    return rewrite(rewrite(module, _SINKS, _sink), tk.Add, _with_stored_bias)


def _with_stored_bias(add: tk.Add, operands: list[Tensor]) -> Tensor | None:
    """A transposition that meets a broadcast sinks no further. It is stored once, or each repeat would gather it."""
    x, bias = operands
    small = compact(bias)
    if small is bias or is_constant(x.value) or dims.less(small.shape[-1], _SHORTEST_ROW) == 1:
        return None
    order = [axis for axis in views.memory_order(small.value) or () if small.shape[axis] != 1]
    return x + emit(tk.Copy, [small]) if order and order[-1] != small.rank - 1 else None


def _sink(operation: Operation, operands: list[Tensor]) -> Tensor | None:
    result = tensor_type(operation.result)
    if isinstance(operation, tk.Copy) or operands[0].rank != result.rank:
        return None
    order = _agreed_order(operands[:1] if isinstance(operation, (tk.Pad, tk.Gather)) else operands)
    if order is None:
        return None
    if isinstance(operation, tk.Reduce):
        order = _places_last(order, operands[0], operation.axes)
    moved = [x.transpose(order) if x.rank else x for x in operands]
    shape = tuple(result.shape[axis] for axis in order)
    inner = emit_like(operation, moved, shape, **_reordered(operation, order, shape))
    return inner.transpose([order.index(axis) for axis in range(result.rank)])


def _agreed_order(operands: Sequence[Tensor]) -> list[int] | None:
    """The order in memory that the operands share, unless it is the plain one. Broadcasts and constants have no say."""
    orders = []
    for x in operands:
        source, order = views.beneath(x.value)[0].producer, views.memory_order(x.value)
        # An axis of one element, as a narrow part of a concatenation has, may lie anywhere.
        if order and len(long := [axis for axis in order if x.shape[axis] != 1]) > 1:
            orders += [] if isinstance(source, _HAVE_NO_LAYOUT) else [(order, long)]
    agreed, _ = max(orders, key=lambda each: len(each[1]), default=([], []))
    is_agreed = all(long == sorted(long, key=agreed.index) for _, long in orders)
    return agreed if is_agreed and agreed != sorted(agreed) else None


def _places_last(order: list[int], x: Tensor, reduced: Sequence[int]) -> list[int]:
    """Where a window slides along the innermost axis in memory, vectors lie along its many places, not its few taps."""
    *outer, place, tap = order
    view = x.value.producer
    slides = isinstance(view, tk.View) and {place, tap} in views.axes_read(view)
    has_few_taps = tap in reduced and place not in reduced and dims.less(x.shape[tap], _MANY_TAPS) == 1
    return [*outer, tap, place] if slides and has_few_taps and dims.less(x.shape[place], x.shape[tap]) != 1 else order


def _reordered(operation: Operation, order: list[int], shape: dims.Shape) -> dict[str, Any]:
    """The attributes that change."""
    match operation:
        case tk.Reduce() | tk.AlongAxes():
            return {"axes": tuple(sorted(map(order.index, operation.axes)))}
        case tk.Concat():
            return {"axis": order.index(operation.axis)}
        case tk.Pad():
            return {"before": tuple(operation.before[axis] for axis in order)}
        case tk.Gather():
            index = axis_symbols(shape)
            places = apply_map(operation.map, [index[order.index(axis)] for axis in range(len(shape))])
            return {"map": tuple(places[axis] for axis in order), "axes": tuple(map(order.index, operation.axes))}
    return {}
