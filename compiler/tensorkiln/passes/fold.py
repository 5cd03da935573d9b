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
_MAX_UNPACKING = 16
# A table of positions or a causal mask is worth its space in the library up to this many elements.
_MAX_TABLE = 1 << 18
_MAY_GROW = ("tk.pad", "tk.copy", "tk.transform")
_VIEWS = ("tk.view", "tk.reshape")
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
        room = max(information * (_MAX_PADDING if operation.name in _MAY_GROW else 1), MAX_EAGER)
        room = count if operation in in_weights else room
        # A view that repeats elements stays a view, though what is computed from it may still fold.
        if operation.name in (*_VIEWS, "tk.iota") and count > information:
            if operation.name == "tk.iota" and count <= max(room, _MAX_TABLE):
                recipes[operation.result] = recipe
            return None
        if count > max(room, _MAX_TABLE if information > 1 else 0):
            return None
        folded = active_graph().constant(Elements(type, recipe.run))
        recipes[folded] = _Recipe(recipe.name, known, recipe.attributes, type, count)
        return Tensor(folded)

    return rewrite(module, rule)


def _ingredients_of_weights(module: Operation) -> set[Operation]:
    """What leads to a product's constant operand, unless that mostly repeats a few numbers."""
    found: set[Operation] = set()
    for weights in (
        operation.operands[1] for operation in module.walk() if operation.name in ("tk.contract", "tk.conv")
    ):
        steps = _steps_to(weights)
        stored = sum(tensor_type(step.result).count for step in steps if step.name == "tk.constant")
        if steps and dims.at_most(tensor_type(weights).count, stored * _MAX_UNPACKING) == 1:
            found |= steps
    return found


def is_constant(value: Value) -> bool:
    """Whether a value comes from constants alone, within a few steps."""
    return bool(_steps_to(value))


def _steps_to(value: Value) -> set[Operation]:
    """The operations that compute a constant, or none if it is not one."""
    pending, steps = [value], set()
    for _ in range(_MAX_STEPS):
        producer = pending.pop().producer
        if producer is None or not (producer.name == "tk.constant" or _is_foldable(producer)):
            break
        steps.add(producer)
        pending += producer.operands
        if not pending:
            return steps
    return set()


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
    producer, type = value.producer, tensor_type(value)
    if value in recipes or producer is None:
        return recipes.get(value)
    count = dims.bounds(type.count)[0]
    if producer.name == "tk.constant":
        recipes[value] = _Recipe("tk.constant", (), producer.attributes, type, count)
    elif producer.name in _VIEWS and _is_foldable(producer) and (source := _recipe_of(producer.operands[0], recipes)):
        recipes[value] = _Recipe(producer.name, (source,), producer.attributes, type, min(source.information, count))
    return recipes.get(value)
