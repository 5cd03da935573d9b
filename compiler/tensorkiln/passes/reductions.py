"""Reshapes the kinds of reduction that the rows kernel would run slowly as they stand."""

from __future__ import annotations

from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.kernels.tiles import typical
from tensorkiln.passes.context import Context
from tensorkiln.passes.exactness import Need, Needs, needs_of
from tensorkiln.passes.rewriting import operands_of, rewrite
from tensorkiln.primitives import Tensor, views
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit

_FEW_RESULTS = 4
_WORTH_THREADS = 1 << 16
# A part must be long enough to pay for the sum across its lanes.
_SHORTEST_PART, _LONGEST_PART = 1024, 16384


def reshape_reductions(module: Operation, context: Context) -> Operation:
    body = entry_function(module).body
    reduced = {operation.operands[0] for operation in body.walk() if operation.name == "tk.reduce"}
    return rewrite(module, partial(_rewrite, reduced, needs_of(module)))


def _rewrite(reduced: set[Value], needs: Needs, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if operation.name == "tk.reshape" and operation.result in reduced:
        return _transposed_first(operands[0], tensor_type(operation.result).shape)
    if operation.name != "tk.reduce":
        return None
    pooled = _with_stored_padding(operation, *operands)
    rounds = operands[0].dtype.is_float and operation.attributes["combine"] in ("add", "mul")
    keeps_its_order = rounds and needs[operation.result] is Need.EXACT
    return pooled if pooled is not None or keeps_its_order else _in_parts(operation, *operands)


def _transposed_first(x: Tensor, shape: Shape) -> Tensor | None:
    """Axes merged across a transposition, as a group normalisation has them, would be gathered on every pass."""
    order = [axis for axis in views.memory_order(x.value) or () if x.shape[axis] != 1]
    return emit("copy", [x]).reshape(shape) if order and order[-1] != max(order) else None


def _with_stored_padding(reduction: Operation, windows: Tensor) -> Tensor | None:
    """Windows that slide along the vectors would test every lane against the border, once for each tap."""
    view = windows.value.producer
    if view is None or view.name != "tk.view":
        return None
    padded = Tensor(view.operands[0])
    if not (unpadded := operands_of(padded, "tk.pad")) or padded.shape[-1] == unpadded[0].shape[-1]:
        return None
    if typical(windows.count) < 2 * typical(padded.count):
        return None
    seen = emit("view", [emit("copy", [padded])], tensor_type(windows.value), **view.attributes)
    return emit("reduce", [seen], **reduction.attributes)


def _in_parts(reduction: Operation, x: Tensor) -> Tensor | None:
    """Each result is one task, so a long way to a few results is first cut into parts that threads can share."""
    axes, combine, result = reduction.attributes["axes"], reduction.attributes["combine"], tensor_type(reduction.result)
    first = axes[0] if axes else 0
    is_trailing = all(axis in axes or size == 1 for axis, size in enumerate(x.shape[first:], first))
    if not is_trailing or dims.at_most(result.count, _FEW_RESULTS) != 1 or typical(x.count) < _WORTH_THREADS:
        return None
    for axis in range(x.rank - 1, first, -1):
        if isinstance(length := dims.product(x.shape[axis:]), int) and length >= _SHORTEST_PART:
            # With no reshape between them, what computes `x` still fuses with the reduction.
            return x.reduce(combine, range(axis, x.rank)).reduce(combine, range(first, axis)).reshape(result.shape)
    total, part = dims.product(x.shape[first:]), None
    if isinstance(total, int):
        part = next((length for length in range(_LONGEST_PART, _SHORTEST_PART, -64) if total % length == 0), None)
    if part is None:
        return None
    parts = x.reshape((*x.shape[:first], total // part, part))
    return parts.reduce(combine, -1).reduce(combine, -1).reshape(result.shape)
