"""The algebra of views and reshapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives.definitions import apply_map, axis_name, axis_symbols


@dataclass(frozen=True)
class Rewrite:
    """With `flattens`, the map is into the source's elements in a row."""

    name: str
    source: Value
    attributes: Mapping[str, Any]
    flattens: bool = False


def shape_of(value: Value) -> Shape:
    assert isinstance(value.type, TensorType)
    return value.type.shape


def _is_affine(map: Shape) -> bool:
    return all(atom.kind == "symbol" for entry in map for monomial in dims.terms_of(entry) for atom in monomial)


def _reshape_as_map(shape: Shape, source: Value) -> Shape | None:
    """A reshape that only splits axes, or adds and drops those of size 1, is an affine view."""
    map = dims.reshape_index(axis_symbols(shape), shape, shape_of(source))
    return map if _is_affine(map) else None


def simplify(name: str, source: Value, attributes: Mapping[str, Any], type: TensorType) -> Value | Rewrite | None:
    """A simpler form of a view or a reshape: its source, or one step nearer to memory."""
    producer = source.producer.name if source.producer else None
    inner = source.producer.operands[0] if source.producer and producer in ("tk.view", "tk.reshape") else source
    if name == "tk.reshape":
        if source.type == type:
            return source
        if producer == "tk.reshape":
            return Rewrite("tk.reshape", inner, {})
        if source.producer is None or producer != "tk.view":
            return None
        if (map := _reshape_as_map(type.shape, source)) is not None:
            return Rewrite("tk.view", source, {"map": map})
        # Axes that are merged here may be neighbours in memory, whatever the view did with the others.
        index = dims.reshape_index(axis_symbols(type.shape), type.shape, shape_of(source))
        position = dims.flatten_index(source_index(source.producer, index), shape_of(inner))
        return Rewrite("tk.view", inner, {"map": (position,)}, flattens=True) if _is_affine((position,)) else None
    map = attributes["map"]
    if source.producer and producer == "tk.view":
        return Rewrite("tk.view", inner, {"map": apply_map(source.producer.attributes["map"], map)})
    if producer == "tk.reshape" and (inner_map := _reshape_as_map(shape_of(source), inner)) is not None:
        return Rewrite("tk.view", inner, {"map": apply_map(inner_map, map)})
    if type.count == dims.product(shape_of(source)):
        position = dims.flatten_index(axis_symbols(type.shape), type.shape)
        if dims.flatten_index(map, shape_of(source)) == position:
            return Rewrite("tk.reshape", source, {})
    return None


def expands(name: str, operands: Sequence[Value], type: TensorType) -> bool:
    """Whether this is a view with more elements than its source. Folding one would only waste memory."""
    return name == "tk.view" and not dims.never_negative(dims.product(shape_of(operands[0])) - type.count)


def axes_read(view: Operation) -> list[set[int]]:
    """For each axis of a view's source, the axes of its result that move along it."""
    rank = len(shape_of(view.result))
    used = [dims.symbols_of(coordinate) for coordinate in view.attributes["map"]]
    return [{axis for axis in range(rank) if axis_name(axis) in names} for names in used]


def source_index(view: Operation, index: Shape) -> Shape:
    """The index in its source of the element of a view or a reshape at `index`."""
    if view.name == "tk.reshape":
        return dims.reshape_index(index, shape_of(view.result), shape_of(view.operands[0]))
    return apply_map(view.attributes["map"], index)


def beneath(value: Value) -> tuple[Value, list[Operation]]:
    """What lies under any views and reshapes, and those, outermost first."""
    chain = []
    while value.producer is not None and value.producer.name in ("tk.view", "tk.reshape"):
        chain.append(value.producer)
        value = value.producer.operands[0]
    return value, chain


def pull(value: Value, index: Shape) -> tuple[Value, Shape]:
    """The tensor and the index that an element of `value` really comes from."""
    source, chain = beneath(value)
    return source, reduce(lambda index, view: source_index(view, index), chain, index)


def push(value: Value, index: Shape) -> Shape | None:
    """Where the element at `index` of what lies under `value` lands in it, if the views only rearrange."""
    landed: Shape | None = index
    for view in reversed(beneath(value)[1]):
        landed = None if landed is None else landing(view, landed)
    return landed


def memory_order(value: Value) -> list[int] | None:
    """The axes of a view in the order that its source keeps them, or None if it broadcasts."""
    shape, view = shape_of(value), value.producer
    if view is None or view.name != "tk.view":
        return list(range(len(shape)))
    entries = zip(view.attributes["map"], axes_read(view), strict=True)
    moving = list(dict.fromkeys(axis for entry, axes in entries for axis in outermost_first(entry, axes)))
    if len(moving) < sum(size != 1 for size in shape):
        return None
    places = iter(moving)
    return [axis if size == 1 else next(places) for axis, size in enumerate(shape)]


def landing(view: Operation, index: Shape) -> Shape | None:
    """Where the element at `index` of its source lands in a view or a reshape, if that only rearranges."""
    shape, source_shape = shape_of(view.result), shape_of(view.operands[0])
    if view.name == "tk.reshape":
        return dims.reshape_index(index, source_shape, shape)
    landed: list[dims.Dim] = [0] * len(shape)
    seen: list[int] = []
    symbols = axis_symbols(shape)
    for entry, moving, coordinate, size in zip(
        view.attributes["map"], axes_read(view), index, source_shape, strict=True
    ):
        axes = outermost_first(entry, moving)
        sizes = [shape[axis] for axis in axes]
        if dims.product(sizes) != size or dims.flatten_index([symbols[axis] for axis in axes], sizes) != entry:
            return None
        for axis, part in zip(axes, dims.unflatten_index(coordinate, sizes), strict=True):
            landed[axis] = part
        seen += axes
    return tuple(landed) if sorted(seen) == [axis for axis, size in enumerate(shape) if size != 1] else None


def outermost_first(entry: dims.Dim, axes: set[int]) -> list[int]:
    """Axes by how far each moves an index expression."""

    def reach(axis: int) -> tuple[int, int]:
        stride = dims.stride_along(entry, axis_name(axis))
        return 0 if stride is None else -max(map(abs, dims.bounds(stride))), axis

    return sorted(axes, key=reach)
