"""Sinks transpositions through whatever does not care, until they meet and cancel.

Convolutions and pools are written channels-last between two transpositions. After this pass a network of them is
channels-last throughout.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import TensorType
from tensorkiln.passes.context import Context
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor, views
from tensorkiln.primitives.definitions import apply_map, axis_symbols
from tensorkiln.primitives.elementwise import POINTWISE
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit

_SINKS = (POINTWISE - {"tk.copy"}) | {"tk.reduce", "tk.pad", "tk.concat", "tk.gather"}
_HAVE_NO_LAYOUT = ("tk.constant", "tk.iota", "tk.dims")
# With this many, a window's taps fill a vector by themselves.
_MANY_TAPS = 16


def choose_layout(module: Operation, context: Context) -> Operation:
    return rewrite(module, _sink)


def _sink(operation: Operation, operands: list[Tensor]) -> Tensor | None:
    result = tensor_type(operation.result)
    if operation.name not in _SINKS or operands[0].rank != result.rank:
        return None
    order = _agreed_order(operands[:1] if operation.name in ("tk.pad", "tk.gather") else operands)
    if order is None:
        return None
    if operation.name == "tk.reduce":
        order = _places_last(order, operands[0], operation.attributes["axes"])
    moved = [x.transpose(order) if x.rank else x for x in operands]
    type = TensorType(result.dtype, tuple(result.shape[axis] for axis in order))
    inner = emit(operation.name.removeprefix("tk."), moved, type, **_reordered(operation, order, type))
    return inner.transpose([order.index(axis) for axis in range(result.rank)])


def _agreed_order(operands: Sequence[Tensor]) -> list[int] | None:
    """The order in memory that the operands share, unless it is the plain one. Broadcasts and constants have no say."""
    orders = []
    for x in operands:
        source, order = views.beneath(x.value)[0].producer, views.memory_order(x.value)
        has_a_say = order is not None and sum(size != 1 for size in x.shape) > 1
        if has_a_say and (source is None or source.name not in _HAVE_NO_LAYOUT):
            orders.append(order)
    agreed = orders[0] if orders else None
    return agreed if agreed and agreed != sorted(agreed) and all(order == agreed for order in orders) else None


def _places_last(order: list[int], x: Tensor, reduced: Sequence[int]) -> list[int]:
    """Where a window slides along the innermost axis in memory, vectors lie along its many places, not its few taps."""
    *outer, place, tap = order
    view = x.value.producer
    slides = view is not None and view.name == "tk.view" and {place, tap} in views.axes_read(view)
    has_few_taps = tap in reduced and place not in reduced and dims.less(x.shape[tap], _MANY_TAPS) == 1
    return [*outer, tap, place] if slides and has_few_taps and dims.less(x.shape[place], x.shape[tap]) != 1 else order


def _reordered(operation: Operation, order: list[int], type: TensorType) -> dict[str, Any]:
    attributes = dict(operation.attributes)
    match operation.name:
        case "tk.reduce":
            attributes["axes"] = tuple(sorted(order.index(axis) for axis in attributes["axes"]))
        case "tk.concat":
            attributes["axis"] = order.index(attributes["axis"])
        case "tk.pad":
            attributes["before"] = tuple(attributes["before"][axis] for axis in order)
        case "tk.gather":
            index = axis_symbols(type.shape)
            map: dims.Shape = apply_map(attributes["map"], [index[order.index(axis)] for axis in range(type.rank)])
            attributes["map"] = tuple(map[axis] for axis in order)
            attributes["axes"] = tuple(order.index(axis) for axis in attributes["axes"])
    return attributes
