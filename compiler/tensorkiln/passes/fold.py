"""Folds what depends only on constants, lazily: a folded weight is a recipe, run when the blob is written."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.primitives import Tensor, evaluator, tk
from tensorkiln.primitives.constants import is_foldable, steps_to
from tensorkiln.primitives.graph import MAX_EAGER, active_graph, tensor_type
from tensorkiln.primitives.tensor import emit
from tensorkiln.primitives.verification import own_attributes
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import rewrite

# The widest panel pads a single column to this many.
_MAX_PADDING = 128
# Weights that no kernel can unpack for itself are better stored whole than unpacked on every run.
_MAX_UNPACKING = 16
# A table of positions or a causal mask is worth its space in the library up to this many elements.
_MAX_TABLE = 1 << 18
_MAY_GROW = (tk.Pad, tk.Copy, tk.Transform)


@dataclass(eq=False)
class _Recipe:
    """`information` counts the elements that really differ, which for a broadcast is fewer than it has."""

    step: Operation
    operands: tuple[_Recipe, ...]
    information: int

    def __post_init__(self) -> None:
        own = len(self.step.each) if isinstance(self.step, tk.Stored) else 1
        # In how many layers it differs, or 1.
        self.layers: int = max([own, *(operand.layers for operand in self.operands)])

    def run(self, layer: int) -> Array:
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
            arrays[pending.pop()] = recipe._evaluate(operands, layer)
            for operand in recipe.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del arrays[operand]
        return arrays[self]

    def _evaluate(self, operands: list[Array], layer: int) -> Array:
        if isinstance(self.step, tk.Stored):
            return self.step.in_layer(layer).read()
        return evaluator.evaluate(self.step.name, operands, own_attributes(self.step), tensor_type(self.step.result))


def fold(module: Operation, context: Context) -> Operation:
    recipes: dict[Value, _Recipe] = {}
    in_weights = _ingredients_of_weights(module)

    def rule(operation: tk.Primitive, operands: list[Tensor]) -> Tensor | None:
        type, ingredients = tensor_type(operation.result), [_recipe_of(x.value, recipes) for x in operands]
        known = tuple(recipe for recipe in ingredients if recipe is not None)
        is_left_to_its_reader = isinstance(operation, tk.Pointwise) and operation.on_demand is not None
        if len(known) < len(operands) or is_left_to_its_reader or not is_foldable(operation):
            return None
        count = dims.bounds(type.count)[0]
        information = sum(recipe.information for recipe in known)
        room = max(information * (_MAX_PADDING if isinstance(operation, _MAY_GROW) else 1), MAX_EAGER)
        room = count if operation in in_weights else room
        # A view that repeats elements stays a view, though what is computed from it may still fold.
        if isinstance(operation, (tk.Alias, tk.Iota)) and count > information:
            if isinstance(operation, tk.Iota) and count <= max(room, _MAX_TABLE):
                recipes[operation.result] = _Recipe(operation, known, information)
            return None
        if count > max(room, _MAX_TABLE if information > 1 else 0):
            return None
        recipe = _Recipe(operation, known, count)
        each = tuple(Elements(type, partial(recipe.run, layer)) for layer in range(recipe.layers))
        folded = emit(tk.LayerConstant, [], values=each) if len(each) > 1 else Tensor(active_graph().constant(each[0]))
        recipes[folded.value] = recipe
        return folded

    return rewrite(module, tk.Primitive, rule)


def _ingredients_of_weights(module: Operation) -> set[Operation]:
    """What leads to a product's constant operand, unless that mostly repeats a few numbers."""
    found: set[Operation] = set()
    for weights in (
        operation.operands[1] for operation in module.walk() if isinstance(operation, (tk.Contract, tk.Conv))
    ):
        steps = steps_to(weights)
        stored = sum(tensor_type(step.result).count for step in steps if isinstance(step, tk.Stored))
        if steps and dims.at_most(tensor_type(weights).count, stored * _MAX_UNPACKING) == 1:
            found |= steps
    return found


def _recipe_of(value: Value, recipes: dict[Value, _Recipe]) -> _Recipe | None:
    producer, type = value.producer, tensor_type(value)
    if value in recipes or producer is None:
        return recipes.get(value)
    count = dims.bounds(type.count)[0]
    if isinstance(producer, tk.Stored):
        recipes[value] = _Recipe(producer, (), count)
    elif isinstance(producer, tk.Alias) and is_foldable(producer) and (source := _recipe_of(producer.source, recipes)):
        recipes[value] = _Recipe(producer, (source,), min(source.information, count))
    return recipes.get(value)
