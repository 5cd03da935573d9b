"""A softmax that only weights a product, as in attention, needs less care than one that is a result.

Its division moves to the product, which is the smaller. Weights too small to count become zero, because subnormal
operands slow a product a hundredfold. A scale on cached keys moves to the queries.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.passes.context import Context
from tensorkiln.passes.rewriting import known_number, operands_of, rewrite, viewed_operands
from tensorkiln.primitives import Tensor, views, where
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.tensor import emit

# Attention divides by the root of a size. A smaller scale, moved, might make the queries subnormal.
_SMALLEST_SCALE = 1e-3


def simplify_attention(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_rewrite, entry_function(module).body.count_uses()))


def _rewrite(uses: Counter[Value], operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if operation.name != "tk.matmul" or operands[0].dtype is not F32:
        return None
    scores = _with_scale_on_queries(uses, *operands)
    return _with_division_last(uses, operation, *operands) if scores is None else scores


def _with_scale_on_queries(uses: Counter[Value], queries: Tensor, keys: Tensor) -> Tensor | None:
    """Keys that were just appended to a cache have no epilogue to be scaled in, and would all be copied for it."""
    scaled = views.beneath(keys.value)[0]
    factors = operands_of(Tensor(scaled), "tk.mul")
    if not factors or uses[scaled] > 1 or not operands_of(Tensor(views.beneath(factors[0].value)[0]), "tk.concat"):
        return None
    scale, viewed = known_number(factors[1]), viewed_operands(keys, "tk.mul")
    if not viewed or scale is None or not _SMALLEST_SCALE <= scale <= 1:
        return None
    return emit("matmul", [queries * scale, viewed[0]])


def _with_division_last(
    uses: Counter[Value], operation: Operation, probabilities: Tensor, values: Tensor
) -> Tensor | None:
    if uses[probabilities.value] > 1:
        return None
    unguarded = _beneath_guard(probabilities)
    softmax = probabilities if unguarded is None else unguarded
    if softmax.value.producer is None or (scores := _scores_of(softmax)) is None:
        return None
    graph = active_graph()
    graph.location = softmax.value.producer.location
    # A NaN that the peak passes over still reaches the whole row, through the sum.
    weights = (scores - scores.reduce("peak", -1, keepdims=True)).apply("decay")
    total = weights.sum(-1, keepdims=True)
    share = where(total.equal(0), total.like(1), 1 / total)
    graph.location = operation.location
    result = emit("matmul", [weights, values]) * share
    return result if unguarded is None else where(share.equal(share), result, 0)


def _beneath_guard(x: Tensor) -> Tensor | None:
    """`y`, if `x` is `where(isnan(y), 0, y)`. That is how PyTorch empties a row whose scores are all masked."""
    match operands_of(x, "tk.select"):
        case [condition, fill, y] if known_number(fill) == 0 and (negated := operands_of(condition, "tk.not")):
            compared = operands_of(negated[0], "tk.equal")
            return y if compared and all(side.value is y.value for side in compared) else None
    return None


def _scores_of(x: Tensor) -> Tensor | None:
    """`scores`, if `x` is their softmax along the last axis."""
    if parts := operands_of(x, "tk.mul"):
        reciprocal = _row_value(parts[1], "tk.div")
        total = (
            reciprocal.operands[1].producer
            if reciprocal and known_number(Tensor(reciprocal.operands[0])) == 1
            else None
        )
    elif parts := operands_of(x, "tk.div"):
        total = _row_value(parts[1], "tk.reduce")
    else:
        return None
    exponent = operands_of(parts[0], "tk.exp")
    terms = exponent and operands_of(exponent[0], "tk.sub")
    if (
        terms
        and _reduces_rows(total, parts[0], "add")
        and _reduces_rows(_row_value(terms[1], "tk.reduce"), terms[0], "max")
    ):
        return terms[0]
    return None


def _row_value(x: Tensor, primitive: str) -> Operation | None:
    """The operation that gives one number for each row of `x`, which only repeats it along the row."""
    source = x.value.producer.operands[0] if x.value.producer and x.value.producer.name == "tk.view" else None
    if source is None or source.producer is None or source.producer.name != primitive:
        return None
    is_repeated = tensor_type(source).shape == (*x.shape[:-1], 1) and compact(x).value is source
    return source.producer if is_repeated else None


def _reduces_rows(operation: Operation | None, x: Tensor, combine: str) -> bool:
    if operation is None or operation.name != "tk.reduce" or operation.operands[0] is not x.value:
        return False
    return bool(operation.attributes["combine"] == combine and operation.attributes["axes"] == (x.rank - 1,))
