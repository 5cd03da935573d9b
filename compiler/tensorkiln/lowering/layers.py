"""Lowers a run of equal layers once, as the body of `tk.layers`.

The layer before them has been lowered in the open. So what all of them share, such as a mask or a check of sizes, is
there already, and the body only refers to it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.types import F16, INT64, STRING, TensorType
from tensorkiln.lowering.repeats import Place, Run
from tensorkiln.operators.branches import RanksDifferError
from tensorkiln.operators.unrounded import is_unrounded, narrowed, unrounded
from tensorkiln.primitives import Tensor, require, symbolic, symbols, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.evaluator import specialise
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.namesakes import note_namesake
from tensorkiln.primitives.tensor import emit

if TYPE_CHECKING:
    from tensorkiln.lowering.forks import Lowering

# A failure in the body would name the node of one layer for all. The runtime's calls draw numbers, or may fail.
_NAMING_A_NODE = (tk.Require.NAME, "tk.assert", "tk.call")
_MAX_EPILOGUE = 32


class _UnlikeError(Exception):
    """The layers are alike as nodes, but not once they are lowered."""


def lower_run(lowering: Lowering, run: Run, opsets: Mapping[str, int]) -> bool:
    """Whether the layers after the first could be lowered as one. If not, nothing has changed."""
    try:
        _Body(lowering, run).lower(opsets)
    except (_UnlikeError, RanksDifferError):
        return False
    return True


def _expect(holds: object) -> None:
    if not holds:
        raise _UnlikeError


def _tensor(value: Any) -> Tensor:
    """Sizes that are known would no longer be, on the other side."""
    _expect(isinstance(value, Tensor) and value.dtype is not STRING and active_graph().known(value.value) is None)
    tensor: Tensor = value
    return tensor


class _Crossing:
    """How a tensor leaves a layer: unrounded, and for the next layer in the order that its kernel writes."""

    def __init__(self, first: Tensor, *, keeps_order: bool = False) -> None:
        self._is_half = is_unrounded(first)
        self._order = list(range(first.rank)) if keeps_order else _order_in_memory(self._wide(first))

    def _wide(self, x: Tensor) -> Tensor:
        return unrounded(x) if self._is_half else x

    def leaving(self, x: Tensor) -> Tensor:
        _expect(x.rank == len(self._order) and (x.dtype is F16 or not self._is_half))
        return self._wide(x).transpose(self._order)

    def arriving(self, value: Value) -> Tensor:
        x = Tensor(value).transpose([self._order.index(axis) for axis in range(len(self._order))])
        return narrowed(x, F16) if self._is_half else x


def _order_in_memory(x: Tensor) -> list[int]:
    """That of the convolution which it comes from, if any. `layout` cannot carry a transposition across."""
    pending = [x.value]
    for value in (pending.pop(0) for _ in range(_MAX_EPILOGUE) if pending):
        if isinstance(views.beneath(value)[0].producer, tk.Conv) and (order := views.memory_order(value)):
            return order
        pending += value.producer.operands if isinstance(value.producer, tk.Pointwise) else ()
    return list(range(x.rank))


class _Body:
    def __init__(self, lowering: Lowering, run: Run) -> None:
        self._outer, self._inner, self._run = lowering, lowering.aside(), run
        self._block, self._operands = Block(), list[Value]()
        self._arguments: dict[tuple[Value, ...], Tensor] = {}
        self._own_sizes: dict[Shape, Dim] = {}

    def lower(self, opsets: Mapping[str, int]) -> None:
        graph, run, values = active_graph(), self._run, self._outer.values
        passed = list(dict.fromkeys(run.carried.values()))
        firsts = [_tensor(values[_result(run.first, place)]) for place in passed]
        crossings = list(map(_Crossing, firsts))
        self._operands += [crossing.leaving(x).value for crossing, x in zip(crossings, firsts, strict=True)]
        self._block.arguments += [Value(operand.type) for operand in self._operands]
        with graph.nested(self._block):
            arrived = dict(zip(passed, map(_Crossing.arriving, crossings, self._block.arguments), strict=True))
            self._lower_nodes(
                lambda place: arrived[run.carried[place]] if place in run.carried else self._given(place), opsets
            )
            results = [_tensor(self._inner.values[_result(run.layers[0], place)]) for place in (*passed, *run.leave)]
            crossings += [_Crossing(x, keeps_order=True) for x in results[len(passed) :]]
            results = list(map(_Crossing.leaving, crossings, results))
            graph.effect(tk.Yield.NAME, [result.value for result in results])
        layers = self._finish(len(passed))
        for position, place in enumerate(run.leave, len(passed)):
            for layer, result in zip(run.layers, layers.across_layers(layers.results, position), strict=True):
                values[_result(layer, place)] = crossings[position].arriving(result)
        for place, crossing, result in zip(passed, crossings, layers.results, strict=False):
            values[_result(run.layers[-1], place)] = crossing.arriving(result)

    def _lower_nodes(self, value_at: Callable[[Place], Any], opsets: Mapping[str, int]) -> None:
        for at, node in enumerate(self._run.layers[0]):
            places = [Place(at, position) for position in range(len(node.operands))]
            bound = [
                (node.operands[place.position], value_at(place))
                for place in places
                if place in self._run.carried or place in self._run.given
            ]
            self._inner.values.update(bound)
            _expect(all(self._inner.values[operand] is value for operand, value in bound))
            self._inner.lower_node(node, opsets)
            # Each layer must then have its own diagnostics.
            _expect(not self._inner.findings.diagnostics)

    def _given(self, place: Place) -> Any:
        each = [self._outer.values[operand] for operand in self._run.given[place]]
        if all(value is each[0] for value in each):
            return each[0]
        _expect(all(isinstance(x, Tensor) and (x.dtype, x.rank) == (each[0].dtype, each[0].rank) for x in each))
        key = tuple(x.value for x in each)
        if key not in self._arguments:
            self._arguments[key] = each[0] if len(set(key)) == 1 else self._varying(each)
        return self._arguments[key]

    def _varying(self, each: Sequence[Tensor]) -> Tensor:
        graph = active_graph()
        type = TensorType(each[0].dtype, self._sizes([x.shape for x in each]))
        constants = [x.value.producer.value for x in each if isinstance(x.value.producer, tk.Constant)]
        if len(constants) == len(each) and each[0].dtype is not STRING:
            return emit(tk.LayerConstant, [], values=tuple(constants))
        if type.dtype is INT64 and all(graph.known(x.value) is not None for x in each):
            sizes = self._sizes([x.dims() for x in each])
            return Tensor(graph.from_array(symbolic.as_array(sizes, type.static_shape), type))
        # Weights that came in as operands would be packed on every run.
        _expect(not any(is_constant(x.value) or is_unrounded(x) for x in each))
        self._operands += [_tensor(x).value for x in each]
        self._block.arguments.append(Value(type))
        return Tensor(self._block.arguments[-1])

    def _sizes(self, each: Sequence[Shape]) -> Shape:
        """Each layer's cache has symbols of its own, and the body one that stands for them."""
        columns = list(zip(*each, strict=True))
        for sizes in (sizes for sizes in columns if len(set(sizes)) > 1 and sizes not in self._own_sizes):
            _expect(all(dims.symbol_name(size) and dims.never_negative(size) for size in sizes))
            self._own_sizes[sizes] = active_graph().fresh_symbol()
            note_namesake(self._own_sizes[sizes], *sizes)
        return tuple(self._own_sizes.get(sizes, sizes[0]) for sizes in columns)

    def _finish(self, carried: int) -> tk.Layers:
        body, count = self._block, len(self._run.layers)
        types = [value.type for value in body.terminator.operands]
        _expect(types[:carried] == [argument.type for argument in body.arguments[:carried]])
        inner = frozenset().union(*map(symbols.bound, body.walk()))
        checks = [x for x in body.operations if isinstance(x, tk.Require) and inner.isdisjoint(symbols.mentioned(x))]
        body.operations = [operation for operation in body.operations if operation not in checks]
        _expect(not any(operation.name in _NAMING_A_NODE for operation in body.walk()))
        _expect(symbols.in_types(body.terminator.operands).isdisjoint(inner))
        sizes = [{str(name): each[layer] for each, name in self._own_sizes.items()} for layer in range(count)]
        self._check_ahead(checks, sizes)
        types[carried:] = [specialise(type, each) for type in types[carried:] for each in sizes]
        attributes: dict[str, Any] = {"count": count, "carried": carried}
        if self._own_sizes:
            attributes |= {"own_sizes": tuple(self._own_sizes.values()), "layer_sizes": tuple(self._own_sizes)}
        location = self._run.layers[0][0].location
        layers = Operation(tk.Layers.NAME, self._operands, types, location, attributes, [Region(body)])
        assert isinstance(layers, tk.Layers)
        active_graph().append(layers)
        return layers

    def _check_ahead(self, checks: Sequence[tk.Require], sizes: Sequence[Mapping[str, Dim]]) -> None:
        """What depends only on sizes is checked before the first layer, in the name of each layer's own node."""
        positions = {node.location: at for at, node in enumerate(self._run.layers[0])}
        _expect(all(check.location in positions for check in checks))
        _expect(all(specialise(check.condition, each) != 0 for check in checks for each in sizes))
        for layer, each in zip(self._run.layers, sizes, strict=True):
            for check in checks:
                active_graph().location = layer[positions[check.location]].location
                require(specialise(check.condition, each), *specialise(check.message, each))


def _result(layer: Sequence[Operation], place: Place) -> Value:
    return layer[place.node].results[place.position]
