"""A table that is both looked up and multiplied by, as tied embeddings are, is stored only in its packed form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial, reduce

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType
from tensorkiln.packing.recipes import Cookbook, Recipe
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.definitions import apply_map, axis_symbols
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.rewriting.walk import rewrite

# A row of the packed form is slower to read, which a smaller table is not worth.
_MIN_BYTES = 1 << 16
_MOVES = (tk.Alias, tk.Pad, tk.Copy)


def read_tables_from_panels(module: Operation, cookbook: Cookbook) -> Operation:
    """Of a module that has been folded."""
    operations = list(module.walk())
    tables = {
        source.value
        for gather in operations
        if isinstance(gather, tk.Gather)
        and isinstance(source := views.beneath(gather.operands[0])[0].producer, tk.Constant)
        if dims.bounds(tensor_type(source.result).bytes)[0] >= _MIN_BYTES
    }
    if not tables:
        return module
    tables -= _needed_whole(operations, tables)
    stored = (each for operation in operations if isinstance(operation, tk.Stored) for each in operation.each)
    holders: dict[Recipe, list[tuple[Elements, list[Operation]]]] = defaultdict(list)
    for packed in (each for each in dict.fromkeys(stored) if each not in tables):
        origin, steps = _origin(cookbook.recipe_of(packed), _MOVES)
        holders[origin].append((packed, steps))
    places: dict[Elements, tuple[Elements, Shape]] = {}
    for table in tables:
        assert isinstance(table.type, TensorType)
        origin, steps = _origin(cookbook.recipe_of(table), (tk.Alias,))
        index = reduce(lambda index, view: views.source_index(view, index), steps, axis_symbols(table.type.shape))
        for packed, moves in holders[origin]:
            if (landed := _landing(index, reversed(moves))) is not None:
                places.setdefault(table, (packed, landed))
    return rewrite(module, tk.Constant, partial(_as_view, places)) if places else module


def _needed_whole(operations: Iterable[Operation], tables: set[Elements]) -> set[Elements]:
    """Only a gather and a map can read through any view."""
    held: dict[Value, Elements] = {}
    needed: set[Elements] = set()
    for operation in operations:
        if isinstance(operation, tk.Constant) and operation.value in tables:
            held[operation.result] = operation.value
        elif isinstance(operation, tk.LayerConstant):
            needed.update(operation.values)
        elif isinstance(operation, tk.Alias) and operation.source in held:
            held[operation.result] = held[operation.source]
        elif not isinstance(operation, tk.Gather | tk.Pointwise) or operation.attributes.get("tk.on_demand"):
            needed.update(held[operand] for operand in operation.operands if operand in held)
    return needed


def _origin(recipe: Recipe, kinds: tuple[type[Operation], ...]) -> tuple[Recipe, list[Operation]]:
    """What lies under any steps of these kinds, and those, the last first."""
    steps = []
    while isinstance(recipe.step, kinds):
        steps.append(recipe.step)
        recipe = recipe.operands[0]
    return recipe, steps


def _landing(index: Shape | None, steps: Iterable[Operation]) -> Shape | None:
    """Where an element comes to be, unless the steps may drop or repeat some."""
    for step in steps:
        if index is not None and isinstance(step, tk.Pad):
            sizes = zip(step.before, views.shape_of(step.operands[0]), views.shape_of(step.result), strict=True)
            only_extends = all(before == 0 and dims.at_most(size, room) == 1 for before, size, room in sizes)
            index = index if only_extends else None
        elif index is not None and isinstance(step, tk.Alias):
            index = views.landing(step, index)
    return index


def _as_view(places: Mapping[Elements, tuple[Elements, Shape]], table: tk.Constant, _: list[Tensor]) -> Tensor | None:
    if table.value not in places:
        return None
    packed, index = places[table.value]
    return Tensor(active_graph().constant(packed)).at(views.shape_of(table.result), partial(apply_map, index))
