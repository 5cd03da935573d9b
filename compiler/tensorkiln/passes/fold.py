"""Folds what depends only on constants, lazily: a folded weight is a recipe, run when the blob is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import STRING, TensorType
from tensorkiln.passes.context import Context
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor, evaluator, symbols
from tensorkiln.primitives.graph import MAX_EAGER, active_graph, tensor_type

# The widest panel pads a single column to this many.
_MAX_PADDING = 128
# Weights that no kernel can unpack for itself are better stored whole than unpacked on every run.
_MAX_UNPACKING = 8
# A table of positions or a causal mask is worth its space in the library up to this many elements.
_MAX_TABLE = 1 << 18
_MAY_GROW = ("tk.pad", "tk.copy", "tk.transform")
_MAX_STEPS = 64


@dataclass(frozen=True, eq=False)
class _Recipe:
    """`information` counts the elements that really differ, which for a broadcast is fewer than it has."""

    name: str
    operands: tuple[_Recipe, ...]
    attributes: Mapping[str, Any]
    type: TensorType
    information: int

    def run(self) -> Array:
        uses: Counter[_Recipe] = Counter()
        pending = [self]
        while pending:
            for operand in pending.pop().operands:
                uses[operand] += 1
                pending += [operand] if uses[operand] == 1 else []
        arrays: dict[_Recipe, Array] = {}
        pending = [self]
        while pending:
            recipe = pending[-1]
            if missing := [operand for operand in recipe.operands if operand not in arrays]:
                pending.append(missing[0])
                continue
            operands = [arrays[operand] for operand in recipe.operands]
            arrays[pending.pop()] = evaluator.evaluate(recipe.name, operands, recipe.attributes, recipe.type)
            for operand in recipe.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del arrays[operand]
        return arrays[self]


def fold(module: Operation, context: Context) -> Operation:
    recipes: dict[Value, _Recipe] = {}
    in_weights = _ingredients_of_weights(module)

    def rule(operation: Operation, operands: list[Tensor]) -> Tensor | None:
        type, ingredients = tensor_type(operation.result), [_recipe_of(x.value, recipes) for x in operands]
        known = tuple(recipe for recipe in ingredients if recipe is not None)
        if len(known) < len(operands) or "tk.on_demand" in operation.attributes or not _is_foldable(operation):
            return None
        count = dims.bounds(type.count)[0]
        information = sum(recipe.information for recipe in known)
        recipe = _Recipe(operation.name, known, operation.attributes, type, min(information, count))
        growth = _MAX_PADDING if operation.name in _MAY_GROW else _MAX_UNPACKING if operation in in_weights else 1
        room = max(information * growth, MAX_EAGER)
        # A view that repeats elements stays a view, though what is computed from it may still fold.
        if operation.name in ("tk.view", "tk.reshape", "tk.iota") and count > information:
            if count <= max(room, _MAX_TABLE) or known:
                recipes[operation.result] = recipe
            return None
        if count > max(room, _MAX_TABLE if information > 1 else 0):
            return None
        folded = active_graph().constant(Elements(type, recipe.run))
        recipes[folded] = _Recipe(recipe.name, known, recipe.attributes, type, count)
        return Tensor(folded)

    return rewrite(module, rule)


def _ingredients_of_weights(module: Operation) -> set[Operation]:
    found: set[Operation] = set()
    pending = [operation.operands[1] for operation in module.walk() if operation.name in ("tk.contract", "tk.conv")]
    while pending:
        if (producer := pending.pop().producer) is not None and producer not in found:
            found.add(producer)
            pending += producer.operands
    return found


def is_constant(value: Value) -> bool:
    """Whether a value comes from constants alone, within a few steps."""
    pending = [value]
    for _ in range(_MAX_STEPS):
        producer = pending.pop().producer
        if producer is None or not (producer.name == "tk.constant" or _is_foldable(producer)):
            return False
        pending += producer.operands
        if not pending:
            return True
    return False


def contents(value: Value) -> Array:
    """The elements of a value for which `is_constant` holds."""
    producer = value.producer
    assert producer is not None
    return evaluator.evaluate(
        producer.name, list(map(contents, producer.operands)), producer.attributes, tensor_type(value)
    )


def _is_foldable(operation: Operation) -> bool:
    if operation.name in ("tk.constant", "tk.dims", "tk.empty") or not evaluator.can_evaluate(operation.name):
        return False
    type = tensor_type(operation.result)
    dtypes = [type.dtype, *(tensor_type(operand).dtype for operand in operation.operands)]
    is_address = operation.name == "tk.bitcast" and STRING in dtypes
    return type.is_static and not is_address and not symbols.is_symbolic(operation.attributes)


def _recipe_of(value: Value, recipes: dict[Value, _Recipe]) -> _Recipe | None:
    if value not in recipes and value.producer is not None and value.producer.name == "tk.constant":
        type = tensor_type(value)
        recipes[value] = _Recipe("tk.constant", (), value.producer.attributes, type, dims.bounds(type.count)[0])
    return recipes.get(value)
