"""Gives a decoder's attention a second form, for the runs that have a single token.

The general form packs the keys and values, which for one query takes longer than the products do. With the number of
queries known to be small, `pack` reads the cache where it lies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.passes.context import Context
from tensorkiln.passes.dataflow import Dataflow
from tensorkiln.passes.exactness import Need, needs_of
from tensorkiln.passes.fold import is_constant
from tensorkiln.passes.pack import FEW_ROWS
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor, views
from tensorkiln.primitives.control import branch
from tensorkiln.primitives.elementwise import POINTWISE
from tensorkiln.primitives.evaluator import specialise
from tensorkiln.primitives.graph import active_graph, tensor_type

_LIGHT = POINTWISE | {"tk.view", "tk.reshape", "tk.reduce"}
_MAX_OPERATIONS = 64


def add_single_token_forms(module: Operation, context: Context) -> Operation:
    if not extends_a_cache(module):
        return module
    body = entry_function(module).body
    flow, needs, taken = Dataflow(body), needs_of(module), set[Operation]()
    ending_at: dict[Operation, Callable[[], Tensor]] = {}
    for scores in body.operations:
        if (tokens := _token_count(scores)) and (region := _attention(flow, scores)) and taken.isdisjoint(region):
            # The second form sums in another order.
            if any(needs[product.result] is Need.EXACT for product in region if product.name == "tk.matmul"):
                continue
            taken.update(region)
            ending_at[region[-1]] = partial(_in_both_forms, region, tokens)
    return rewrite(module, lambda operation, _: ending_at[operation]() if operation in ending_at else None)


def extends_a_cache(module: Operation) -> bool:
    """Whether an output is an input with something appended. Such a decoder mostly runs on one token at a time."""
    body = entry_function(module).body
    producers = (views.beneath(output)[0].producer for output in body.terminator.operands)
    return any(x and x.name == "tk.concat" and views.beneath(x.operands[0])[0] in body.arguments for x in producers)


def _token_count(product: Operation) -> str | None:
    """The symbol which, at 1, leaves a product of two computed tensors with few rows."""
    if product.name != "tk.matmul" or is_constant(product.operands[1]):
        return None
    rows = views.shape_of(product.result)[-2]
    names = dims.symbols_of(rows)
    return min(names) if len(names) == 1 and specialise(rows, {min(names): 1}) in range(1, FEW_ROWS + 1) else None


def _attention(flow: Dataflow, scores: Operation) -> list[Operation]:
    """From the scores to their product with the values, if nothing else needs what lies between."""
    region, waiting, has_values = [scores], set(flow.users[scores.result]), False
    while waiting and len(region) < _MAX_OPERATIONS:
        following = min(waiting, key=flow.position.__getitem__)
        is_product = not has_values and _token_count(following) is not None
        if not (is_product or following.name in _LIGHT) or not flow.share_a_block(following, scores):
            break
        waiting.remove(following)
        region.append(following)
        has_values |= is_product
        if has_values and not waiting:
            return region
        waiting.update(flow.users[following.result])
    return []


def _in_both_forms(region: list[Operation], tokens: str) -> Tensor:
    def single() -> list[Tensor]:
        return [_written_again(region, {tokens: 1}).at(views.shape_of(region[-1].result), lambda index: index)]

    return branch(dims.equal(dims.symbol(tokens), 1), single, lambda: [_written_again(region, {})])[0]


def _written_again(region: list[Operation], sizes: Mapping[str, Dim]) -> Tensor:
    graph, written = active_graph(), dict[Value, Value]()
    for operation in region:
        graph.location = operation.location
        operands = [
            written.get(x) or Tensor(x).at(specialise(views.shape_of(x), sizes), lambda index: index).value
            for x in operation.operands
        ]
        attributes = {name: specialise(attribute, sizes) for name, attribute in operation.attributes.items()}
        type = specialise(tensor_type(operation.result), sizes)
        written[operation.result] = graph.emit(operation.name, operands, type, **attributes)
    return Tensor(written[region[-1].result])
