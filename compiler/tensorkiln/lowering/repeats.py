"""Equal layers, one after another, and how each is wired to what is around it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.typed import Attribute
from tensorkiln.ir.types import INT64, DeclaredTensorType, TensorType, Type

# On the first node of a run: the nodes in a layer, and the layers.
REPEATS = Attribute[tuple[int, ...]]("tk.repeats", ())
# Sizes and axes are part of what a layer does. Any other constant is one of its weights.
_MAX_SIZES = 16


class Place(NamedTuple):
    """A node of a layer, and one of its operands or results."""

    node: int
    position: int


@dataclass(frozen=True)
class Run:
    """The layers after a `first`, which is lowered as any nodes are.

    An operand is in `carried`, with the result of the layer before that it is; or in `given`, with what it is in each
    layer; or else a result of its own layer. Some of each layer's results `leave` the run.
    """

    first: Sequence[Operation]
    layers: Sequence[Sequence[Operation]]
    carried: Mapping[Place, Place]
    given: Mapping[Place, tuple[Value, ...]]
    leave: Sequence[Place]


def likeness(node: Operation, outputs: Mapping[Value, Type]) -> Hashable:
    """Equal for nodes that differ only in their operands. `outputs` has the types declared for the graph's."""
    if node.regions:
        return node
    attributes = [(name, _as_key(value)) for name, value in node.attributes.items() if name != REPEATS.key]
    results = [(_sizes(result.type), result in outputs and _sizes(outputs[result])) for result in node.results]
    return node.name, *attributes, *results, *map(_constant, node.operands)


def _as_key(attribute: object) -> Hashable:
    if isinstance(attribute, Elements) and isinstance(attribute.type, TensorType) and attribute.type.count == 1:
        return attribute.type, repr(attribute.read().tolist())
    return attribute if isinstance(attribute, Elements) else repr(attribute)


def _sizes(type: Type) -> Hashable:
    """Exporters name each unknown size anew."""
    if isinstance(type, DeclaredTensorType) and type.shape is not None:
        return type.dtype, *(size if isinstance(size, int) else None for size in type.shape)
    return type


def _constant(operand: Value) -> Hashable:
    if operand.producer is None or operand.producer.name != "onnx.Constant":
        return None
    value: Elements = operand.producer.attributes["value"]
    type = value.type
    are_sizes = isinstance(type, TensorType) and type.dtype is INT64 and type.count in range(_MAX_SIZES + 1)
    return type, value.read().tobytes() if are_sizes else None


def noted_run(nodes: Sequence[Operation], start: int, last_use: Callable[[], Mapping[Value, int]]) -> Run | None:
    """The run that `layers` found from here. A dump may have been edited since, so the note is only a hint."""
    match REPEATS.of(nodes[start]):
        case (int(period), int(count)) if period > 0 and count > 2 and start + period * count < len(nodes):
            kinds = [likeness(node, {}) for node in nodes[start : start + period * count]]
            return read_run(nodes, start, period, count, last_use()) if kinds[period:] == kinds[:-period] else None
    return None


def read_run(
    nodes: Sequence[Operation], start: int, period: int, count: int, last_use: Mapping[Value, int]
) -> Run | None:
    """The run of `count` layers of like nodes from `start`, if all but the first are wired alike."""
    layers = [nodes[at : at + period] for at in range(start, start + period * count, period)]
    places = {
        result: (number, Place(at, position))
        for number, layer in enumerate(layers)
        for at, node in enumerate(layer)
        for position, result in enumerate(node.results)
    }
    carried, given = {}, {}
    for at, node in enumerate(layers[1]):
        for position in range(len(node.operands)):
            operands = tuple(layer[at].operands[position] for layer in layers[1:])
            sources = [places.get(operand, (0, None)) for operand in operands]
            steps = {(number - layer, place) for number, (layer, place) in enumerate(sources, 1)}
            if all(layer == 0 for layer, _ in sources):
                given[Place(at, position)] = operands
            elif len(steps) > 1 or (step := steps.pop())[0] > 1 or step[1] is None:
                return None
            elif step[0] == 1:
                carried[Place(at, position)] = step[1]
    passed, end = set(carried.values()), start + period * count
    leaving = [place for value, (layer, place) in places.items() if layer > 0 and last_use.get(value, 0) >= end]
    leave = []
    for place in dict.fromkeys(leaving):
        times, last = leaving.count(place), layers[-1][place.node].results[place.position]
        if place not in passed and times < count - 1:
            # To store it in every layer would keep kernels apart that could be one.
            return None
        if place not in passed or times > (last_use.get(last, 0) >= end):
            leave.append(place)
    return Run(layers[0], layers[1:], carried, given, leave)


def declared_outputs(function: Operation) -> dict[Value, Type]:
    return dict(zip(function.body.terminator.operands, function.attributes["tk.output_types"], strict=True))
