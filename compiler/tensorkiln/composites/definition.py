"""Declares a composite to the builder, the verifier, the evaluator and `decompose`, all from two functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkiln.diagnostics import Location
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.definitions import define
from tensorkiln.ir.operations import Block, Value
from tensorkiln.ir.types import TensorType, dtype_of
from tensorkiln.primitives import Tensor, evaluator, tk
from tensorkiln.primitives.definitions import RULES, Rule
from tensorkiln.primitives.graph import Graph, tensor_type
from tensorkiln.primitives.verification import verify_primitive

# Takes the operands, the attributes, and the type of the `result`.
Decomposition = Callable[..., Tensor]
DECOMPOSITIONS: dict[str, Decomposition] = {}


def composite(kind: type[tk.Composite], rule: Rule) -> Callable[[Decomposition], Decomposition]:
    def register(decomposition: Decomposition) -> Decomposition:
        RULES[kind.NAME], DECOMPOSITIONS[kind.NAME] = rule, decomposition
        define(kind.NAME, verify_primitive)
        evaluator.evaluates(kind.NAME)(partial(_evaluate, decomposition))
        return decomposition

    return register


def _evaluate(decomposition: Decomposition, *operands: Array, **attributes: Any) -> Array:
    """A composite has no value but that of what it decomposes into."""
    block = Block(Value(TensorType(dtype_of(array.dtype), array.shape)) for array in operands)
    with Graph(block, Location("")).activate():
        result = decomposition(*map(Tensor, block.arguments), **attributes)
    arrays = dict(zip(block.arguments, operands, strict=True))
    for operation in block.operations:
        given, type = [arrays[x] for x in operation.operands], tensor_type(operation.result)
        arrays[operation.result] = evaluator.evaluate(operation.name, given, operation.attributes, type)
    return arrays[result.value]
