"""The walk that the passes over tensors share: offer each primitive to a rule, and drop what is then dead."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorkiln.ir.operations import Block, Operation, Value, entry_function
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives import Tensor, symbols, views
from tensorkiln.primitives.definitions import RULES
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import Graph, active_graph, tensor_type

Rule = Callable[[Operation, list[Tensor]], Tensor | None]
_EFFECTS = ("tk.require", "tk.output_rank", "tk.yield", "func.return")
# Their regions hold other things than a graph's tensors.
_SEALED = ("tk.kernel", "tk.fused")


def rewrite(module: Operation, rule: Rule) -> Operation:
    """`rule` gets a primitive and its operands as they now are, and gives a replacement or None."""
    function = entry_function(module)
    graph = Graph(Block(), function.location, partial(symbols.mentioned, function))
    before = list(function.walk())
    with graph.activate():
        _rewrite_block(function.body, graph, rule, {})
    return module if list(function.walk()) == before else remove_dead(module)


def _rewrite_block(block: Block, graph: Graph, rule: Rule, replaced: dict[Value, Value]) -> None:
    with graph.nested(Block()) as written:
        for operation in block.operations:
            graph.location = operation.location
            operands = [replaced.get(operand, operand) for operand in operation.operands]
            is_changed, operation.operands = operands != operation.operands, operands
            new = rule(operation, [Tensor(operand) for operand in operands]) if operation.name in RULES else None
            if new is not None:
                replaced[operation.result] = new.value
            elif is_changed and operation.name in ("tk.view", "tk.reshape"):
                type = tensor_type(operation.result)
                replaced[operation.result] = graph.emit(operation.name, operands, type, **operation.attributes)
            else:
                for nested in () if operation.name in _SEALED else operation.blocks():
                    _rewrite_block(nested, graph, rule, replaced)
                graph.append(operation)
    block.operations = written.operations


def operands_of(x: Tensor, *primitives: str) -> list[Tensor] | None:
    """The operands of `x`, if it is the result of one of these primitives."""
    producer = x.value.producer
    return [Tensor(operand) for operand in producer.operands] if producer and producer.name in primitives else None


def viewed_operands(x: Tensor, primitive: str) -> list[Tensor] | None:
    """If `x` is a view of this primitive's result, the same view of each of its operands."""
    source, chain = views.beneath(x.value)
    if source.producer is None or source.producer.name != primitive:
        return None
    operands = source.producer.operands
    for view in reversed(chain):
        shape = views.shape_of(view.result)
        operands = [
            active_graph().emit(view.name, [x], TensorType(tensor_type(x).dtype, shape), **view.attributes)
            for x in operands
        ]
    return [Tensor(operand) for operand in operands]


def known_number(x: Tensor) -> float | None:
    """The number that `x` holds everywhere, if it repeats one constant."""
    known = compact(x).array()
    return known.item() if known is not None and known.size == 1 else None


def remove_dead(module: Operation) -> Operation:
    _sweep(entry_function(module).body, set(), set())
    return module


def _sweep(block: Block, values: set[Value], names: set[str]) -> None:
    kept = []
    for operation in reversed(block.operations):
        if operation.name in _EFFECTS or not (
            values.isdisjoint(operation.results) and names.isdisjoint(symbols.bound(operation))
        ):
            kept.append(operation)
            values.update(operation.operands)
            names |= symbols.mentioned_by(operation)
            for nested in () if operation.name in _SEALED else operation.blocks():
                _sweep(nested, values, names)
    block.operations = kept[::-1]
