"""Which operands a fused group may store its results over. A residual sum then moves a third less memory."""

from __future__ import annotations

from tensorkiln.ir.operations import Operation, Value
from tensorkiln.kernels.domain import is_on_demand
from tensorkiln.primitives import tk, views

# Their kernels finish each element of the result once, and at that time read what the epilogue needs for it.
# A generator whose last tile stepped back over the one before could not be listed here.
_LEADERS = (tk.Pointwise, tk.Product)


def overwritable(fused: Operation) -> list[Value]:
    """The operands of which each element is read only for the results' elements at the same position."""
    *operations, _ = fused.body.operations
    members = {operation.result: operation for operation in operations if not is_on_demand(operation)}
    if not all(isinstance(member, _LEADERS) for member in members.values()):
        return []
    read_elsewhere: set[Value] = set()
    for operation in operations:
        sources = [views.beneath(operand)[0] for operand in operation.operands]
        if isinstance(operation, tk.Reshape) or (isinstance(operation, tk.Pointwise) and operation.result in members):
            continue
        if not members.keys().isdisjoint(sources):
            return []
        read_elsewhere.update(sources)
    return [
        x for x, argument in zip(fused.operands, fused.body.arguments, strict=True) if argument not in read_elsewhere
    ]
