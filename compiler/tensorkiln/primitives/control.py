"""Branches and loops over tensors. A size that differs between the ways through gets a symbol of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorkiln.diagnostics import InvalidError, RejectionError, UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.types import BOOL, TensorType
from tensorkiln.primitives.functions import concat
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.namesakes import are_namesakes, note_namesake
from tensorkiln.primitives.tensor import Tensor, constant

# Sizes, each as the number of a value and one of its axes.
Places = set[tuple[int, int]]
_ABOUT_SIZES = ("shape-mismatch", "index-out-of-range")


def _check_alike(first: Sequence[TensorType], second: Sequence[TensorType], what: str) -> None:
    if len(first) != len(second):
        raise InvalidError("type-mismatch", f"{what} give {len(first)} and {len(second)} values")
    for position, (one, other) in enumerate(zip(first, second, strict=True)):
        if one.dtype is not other.dtype:
            raise InvalidError("type-mismatch", f"{what} give {one.dtype} and {other.dtype} for value {position}")
        if one.rank != other.rank:
            message = f"{what} give ranks {one.rank} and {other.rank} for value {position}"
            raise UnsupportedError("dynamic-rank", message, help="reshape it to one rank, or fix the input shapes")


def _region(arguments: Sequence[Value], body: Callable[[], Sequence[Tensor]]) -> tuple[Block, list[TensorType]]:
    graph = active_graph()
    location = graph.location
    with graph.nested(Block(arguments)) as block:
        results = [result.value for result in body()]
        graph.location = location
        graph.effect("tk.yield", results)
    return block, [tensor_type(result) for result in results]


def _vary(types: Sequence[TensorType], varying: Places) -> tuple[list[TensorType], tuple[Dim, ...]]:
    """`types` with a fresh symbol at each (value, axis) of `varying`, and those symbols."""
    fresh = {place: active_graph().fresh_symbol() for place in sorted(varying)}
    varied = [
        TensorType(type.dtype, tuple(fresh.get((position, axis), size) for axis, size in enumerate(type.shape)))
        for position, type in enumerate(types)
    ]
    return varied, tuple(fresh.values())


def _differences(first: Sequence[TensorType], second: Sequence[TensorType]) -> Places:
    return {
        (position, axis)
        for position, (one, other) in enumerate(zip(first, second, strict=True))
        for axis in range(one.rank)
        if one.shape[axis] != other.shape[axis]
    }


def branch(
    condition: Dim, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The tensors of the side that `condition` picks. If it is known, the other side is never built."""
    if isinstance(condition, int):
        return list(if_true() if condition else if_false())
    graph = active_graph()
    (then_block, then_types), (else_block, else_types) = _region((), if_true), _region((), if_false)
    _check_alike(then_types, else_types, "the branches")
    types, binds = _vary(then_types, _differences(then_types, else_types))
    for name, (at, axis) in zip(binds, sorted(_differences(then_types, else_types)), strict=True):
        note_namesake(name, then_types[at].shape[axis], else_types[at].shape[axis])
    attributes = {"condition": condition, "binds": binds}
    operation = Operation("tk.if", (), types, graph.location, attributes, [Region(then_block), Region(else_block)])
    return [Tensor(result) for result in graph.append(operation).results]


class _Body(NamedTuple):
    """A loop's body, built with symbols for the sizes at `varying`. It changes those at `changed`."""

    block: Block
    trip: Dim
    sizes: tuple[Dim, ...]
    varying: Places
    changed: Places


@dataclass
class SizeLessons:
    """What building a loop has shown, kept for when it is built again: the sizes that change, or that it failed."""

    changing: Places = field(default_factory=set)
    # Whether a size that changes only becomes another of its name, as when a state is broadcast to an input.
    keeps_name: dict[tuple[int, int], bool] = field(default_factory=dict)
    has_failed: bool = False


def _settle(build: Callable[[Places], _Body], varying: Places, everything: Places, lessons: SizeLessons) -> _Body:
    """The body with as few sizes unknown as will do."""

    def widen(varying: Places) -> _Body:
        while not (body := build(varying)).changed <= varying:
            varying = varying | body.changed
        lessons.changing, lessons.has_failed = lessons.changing | body.changed, False
        return body

    graph, varying = active_graph(), varying | (lessons.changing & everything)
    if not lessons.has_failed:
        was_trying, location, graph.is_trying = graph.is_trying, graph.location, True
        try:
            return widen(varying)
        except RejectionError as rejection:
            lessons.has_failed = rejection.code in _ABOUT_SIZES
            if was_trying and not lessons.has_failed:
                raise
        finally:
            graph.is_trying, graph.location = was_trying, location
    # A branch that only later trips take need not suit the first trip's sizes.
    return widen(varying | build(everything).changed if lessons.has_failed else varying)


def loop(
    trips: Dim,
    initial: Sequence[Tensor],
    body: Callable[[Dim, Sequence[Tensor]], tuple[Tensor | None, Sequence[Tensor]]],
    go_on: Tensor | None = None,
    lessons: SizeLessons | None = None,
) -> list[Tensor]:
    """Run `body(trip, carried)` up to `trips` times, while its first result, like `go_on`, is true or None.

    `body` is called again whenever a carried size turns out to change, so it must have no other effects. A carried
    tensor that only grows, as `concat([carried, more], 0)`, is extended in place.

    Any tensors that `body` gives after the carried ones are collected: each result holds their elements from all trips.
    """
    graph = active_graph()
    first = [_flag(go_on), *initial]
    types = [tensor_type(x.value) for x in first]

    learnt = lessons or SizeLessons()

    def note_names(varying: Places, sizes: Sequence[Dim]) -> Places:
        named = {place for place in varying if learnt.keeps_name.get(place)}
        for (at, axis), size in zip(sorted(varying), sizes, strict=True):
            if (at, axis) in named:
                note_namesake(size, types[at].shape[axis])
        return named

    def build(varying: Places) -> _Body:
        trip = graph.fresh_symbol()
        argument_types, sizes = _vary(types, varying)
        arguments, named = [Value(type) for type in argument_types], note_names(varying, sizes)

        def step() -> list[Tensor]:
            graph.trips.append(trip)
            try:
                again, carried = body(trip, [Tensor(argument) for argument in arguments[1:]])
            finally:
                graph.trips.pop()
            return [_flag(again), *carried[: len(initial)], *map(_collect, carried[len(initial) :])]

        block, yielded = _region(arguments, step)
        _check_alike(types[1:], yielded[1 : len(types)], "the loop's start and its body")
        changed = _differences(argument_types, yielded[: len(types)])
        for at, axis in changed:
            keeps_name = are_namesakes(argument_types[at].shape[axis], yielded[at].shape[axis])
            learnt.keeps_name[at, axis] = keeps_name and learnt.keeps_name.get((at, axis), True)
        is_misnamed = not all(learnt.keeps_name[place] for place in named)
        return build(varying) if is_misnamed else _Body(block, trip, sizes, varying, changed)

    # What starts empty is there to grow.
    places = {(at, axis): size for at, type in enumerate(types) for axis, size in enumerate(type.shape)}
    empty = {place for place, size in places.items() if size == 0}
    block, trip, inner, varying, _ = _settle(build, empty, set(places), learnt)
    for collection in map(tensor_type, block.arguments[len(types) :]):
        varying.add((len(types), 0))
        first.append(constant([], collection.dtype))
        types.append(collection)
        inner += collection.shape
    result_types, binds = _vary(types, varying)
    note_names(varying, binds)
    attributes = {"trips": dims.maximum(trips, 0), "trip": trip, "carried_sizes": inner, "binds": binds}
    operation = Operation(
        "tk.loop", [x.value for x in first], result_types, graph.location, attributes, [Region(block)]
    )
    return [Tensor(result) for result in graph.append(operation).results[1:]]


def _collect(piece: Tensor) -> Tensor:
    """Gives the body being built one more argument, to which each trip appends `piece`."""
    graph = active_graph()
    graph.block.arguments.append(Value(TensorType(piece.dtype, (graph.fresh_symbol(),))))
    return concat([Tensor(graph.block.arguments[-1]), piece.reshape([piece.count])], 0)


def _flag(condition: Tensor | None) -> Tensor:
    return constant(True, BOOL) if condition is None else condition.scalar()
