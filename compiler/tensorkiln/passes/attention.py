"""A softmax that only weights a product, as in attention, need not be computed as written.

Its division moves to the product, which is the smaller. Its weights are scaled up by a power of two, as far as the
values leave room, because subnormal operands slow a product a hundredfold. A scale on cached keys moves to the queries.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial

from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32, INT32
from tensorkiln.loops.elementary import LIFT
from tensorkiln.passes.context import Context
from tensorkiln.passes.exactness import Need, Needs, needs_of
from tensorkiln.passes.rewriting import known_number, operands_of, rewrite, viewed_operands
from tensorkiln.primitives import Tensor, exp, maximum, minimum, views, where
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.tensor import emit

# Attention divides by the root of a size. A smaller scale, moved, might make the queries subnormal.
_SMALLEST_SCALE = 1e-3
_LARGEST_SUM = 2.0**126
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True)
class _Softmax:
    """Along the last axis. The peak is at least `floor`, so that a row which is all hidden gives zeros.

    If that `is_a_sink`, it is the score of one more key, which has no value.
    """

    scores: Tensor
    floor: Tensor | None = None
    is_a_sink: bool = False


def simplify_attention(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_rewrite, entry_function(module).body.count_uses(), needs_of(module)))


def _rewrite(uses: Counter[Value], needs: Needs, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if operation.name != "tk.matmul" or operands[0].dtype is not F32 or needs[operation.result] is Need.EXACT:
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


def _with_division_last(uses: Counter[Value], operation: Operation, rows: Tensor, values: Tensor) -> Tensor | None:
    # Heads that share their values have been reshaped into one tall matrix.
    (probabilities,) = operands_of(rows, "tk.reshape") or [rows]
    if max(uses[rows.value], uses[probabilities.value]) > 1 or probabilities.shape[-1:] != rows.shape[-1:]:
        return None
    unguarded = _beneath_guard(probabilities)
    last = probabilities if unguarded is None else unguarded
    if last.value.producer is None or (softmax := _softmax_of(last)) is None:
        return None
    graph = active_graph()
    graph.location = last.value.producer.location
    weights, total = _weigh(softmax, _room_for(values))
    share = where(total.equal(0), total.like(1), 1 / total).reshape((*rows.shape[:-1], 1))
    graph.location = operation.location
    result = emit("matmul", [weights.reshape(rows.shape), values]) * share
    return result if unguarded is None else where(share.equal(share), result, 0)


def _room_for(values: Tensor) -> Tensor:
    """The largest power of two, up to 1, that scales lifted weights so that no sum of the values overflows."""
    # Their absolute values would be stored, by the kernel that makes them.
    largest = maximum(compact(values).max(), -compact(values).min()).apply("loose")
    largest = where(largest < 2 * _LARGEST_SUM, maximum(largest, 1), 2 * _LARGEST_SUM)
    room = minimum(_LARGEST_SUM / 2**LIFT / largest / values.shape[-2], 1)
    return (room.bitcast(INT32) & _EXPONENT_BITS).bitcast(F32)


def _weigh(softmax: _Softmax, room: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and what they are to be divided by."""
    # A NaN that the peak passes over still reaches the whole row, through the sum.
    peak = softmax.scores.reduce("peak", -1, keepdims=True)
    peak = peak if softmax.floor is None else maximum(peak, softmax.floor)
    weights = (softmax.scores - peak).apply("lifted_exp") * room
    total = weights.sum(-1, keepdims=True)
    if softmax.floor is not None and softmax.is_a_sink:
        total = total + exp(softmax.floor - peak) * (room * 2.0**LIFT)
    return weights, total.apply("loose")


def _beneath_guard(x: Tensor) -> Tensor | None:
    """`y`, if `x` is `where(isnan(y), 0, y)`. That is how PyTorch empties a row whose scores are all masked."""
    match operands_of(x, "tk.select"):
        case [condition, fill, y] if known_number(fill) == 0 and (negated := operands_of(condition, "tk.not")):
            compared = operands_of(negated[0], "tk.equal")
            return y if compared and all(side.value is y.value for side in compared) else None
    return None


def _softmax_of(x: Tensor) -> _Softmax | None:
    if (parts := operands_of(x, "tk.mul", "tk.div")) is None or (divisor := _row_value(parts[1])) is None:
        return None
    if operands_of(x, "tk.mul"):
        reciprocal = operands_of(divisor, "tk.div")
        if not reciprocal or known_number(reciprocal[0]) != 1:
            return None
        divisor = reciprocal[1]
    exponent = operands_of(parts[0], "tk.exp")
    terms = exponent and operands_of(exponent[0], "tk.sub")
    if not terms or (peak := _row_value(terms[1])) is None:
        return None
    if _reduces_rows(divisor, parts[0], "add") and _reduces_rows(peak, terms[0], "max"):
        return _Softmax(terms[0])
    return _with_floor(terms[0], peak, parts[0], divisor)


def _with_floor(scores: Tensor, peak: Tensor, weights: Tensor, divisor: Tensor) -> _Softmax | None:
    """The softmax of the attention operators."""
    held, summed = operands_of(peak, "tk.max"), operands_of(divisor, "tk.max", "tk.add")
    if not (held and summed and _reduces_rows(held[0], scores, "peak") and _reduces_rows(summed[0], weights, "add")):
        return None
    # No model's own spelling has the reduction `peak`, so the rest is as `stages.probabilities` writes it.
    return _Softmax(scores, held[1], is_a_sink=operands_of(divisor, "tk.add") is not None)


def _row_value(x: Tensor) -> Tensor | None:
    """The tensor with one number for each row of `x`, which only repeats it along the row."""
    source = x.value.producer.operands[0] if x.value.producer and x.value.producer.name == "tk.view" else None
    is_repeated = source is not None and tensor_type(source).shape == (*x.shape[:-1], 1) and compact(x).value is source
    return Tensor(source) if source is not None and is_repeated else None


def _reduces_rows(result: Tensor, x: Tensor, combine: str) -> bool:
    operation = result.value.producer
    if operation is None or operation.name != "tk.reduce" or operation.operands[0] is not x.value:
        return False
    return bool(operation.attributes["combine"] == combine and operation.attributes["axes"] == (x.rank - 1,))
