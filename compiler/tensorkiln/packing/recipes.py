"""Constants that are computed only when they are read. Equal recipes are one, so the library stores them once."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import STRING, TensorType
from tensorkiln.primitives import evaluator
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.verification import own_attributes

# No weight takes so many steps. What does may be a link of a chain, and is kept so that the next need not start over.
_DEEP = 24
_MAX_KEPT_BYTES = 32 << 20
_FEW = 64


@dataclass(eq=False)
class Recipe:
    """A constant of the model, or a primitive's result."""

    step: Elements | Operation
    operands: tuple[Recipe, ...] = ()
    depth: int = 0


class Cookbook:
    def __init__(self) -> None:
        self._steps: dict[Hashable, Operation] = {}
        self._recipes: dict[Hashable, Recipe] = {}
        self._elements: dict[Recipe, Elements] = {}
        self._kept: OrderedDict[Recipe, Array] = OrderedDict()
        self._kept_bytes = 0
        # Weights are written on several threads.
        self._lock = threading.Lock()

    def recipe_of(self, elements: Elements) -> Recipe:
        """Each region has its own few numbers, such as the zero that pads a panel. They are known by their contents."""
        if elements not in self._recipes:
            type = elements.type
            is_few = isinstance(type, TensorType) and type.dtype is not STRING and dims.bounds(type.count)[1] <= _FEW
            key = (type, elements.read().tobytes()) if is_few else elements
            self._recipes[elements] = self._recipes.setdefault(key, Recipe(elements))
        return self._recipes[elements]

    def derive(self, step: Operation, operands: Sequence[Sequence[Recipe]]) -> tuple[Recipe, ...]:
        """Each operand, and the result, has one recipe or one for each layer."""
        types = (value.type for value in (step.result, *step.operands))
        step = self._steps.setdefault((step.name, *types, *own_attributes(step).items()), step)
        derived = []
        for layer in range(max(map(len, operands), default=1)):
            own = tuple(each[layer % len(each)] for each in operands)
            if (recipe := self._recipes.get((step, own))) is None:
                recipe = self._recipes[step, own] = Recipe(step, own, 1 + max((x.depth for x in own), default=0))
            derived.append(recipe)
        return tuple(derived)

    def is_written(self, recipe: Recipe) -> bool:
        return recipe in self._elements

    def elements_of(self, recipe: Recipe) -> Elements:
        if isinstance(recipe.step, Elements):
            return recipe.step
        if recipe not in self._elements:
            self._elements[recipe] = Elements(recipe.step.result.type, partial(self._run, recipe))
            self._recipes[self._elements[recipe]] = recipe
        return self._elements[recipe]

    def _run(self, wanted: Recipe) -> Array:
        arrays: dict[Recipe, Array] = {}
        uses: Counter[Recipe] = Counter()
        pending = [wanted]
        while pending:
            recipe = pending.pop()
            if (kept := self._kept.get(recipe)) is not None:
                arrays[recipe] = kept
                continue
            for operand in recipe.operands:
                uses[operand] += 1
                pending += [operand] if uses[operand] == 1 else []
        pending = [wanted]
        while wanted not in arrays:
            recipe = pending[-1]
            if missing := [operand for operand in recipe.operands if operand not in arrays]:
                pending.append(missing[0])
                continue
            arrays[pending.pop()] = self._evaluate(recipe, [arrays[operand] for operand in recipe.operands])
            for operand in recipe.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del arrays[operand]
        return arrays[wanted]

    def _evaluate(self, recipe: Recipe, operands: list[Array]) -> Array:
        step = recipe.step
        if isinstance(step, Elements):
            return step.read()
        array = evaluator.evaluate(step.name, operands, own_attributes(step), tensor_type(step.result))
        if recipe.depth >= _DEEP:
            self._keep(recipe, array)
        return array

    def _keep(self, recipe: Recipe, array: Array) -> None:
        with self._lock:
            self._kept_bytes += 0 if recipe in self._kept else array.nbytes
            self._kept[recipe] = array
            while self._kept_bytes > _MAX_KEPT_BYTES:
                self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
