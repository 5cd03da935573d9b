"""The index space of a fused group, and where each of its operations stands in it.

The members of a group all run in one nest of loops. Each is computed at one index for each point of the domain,
which is found by following the views between them forwards.
"""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import axis_symbols

# These are never stored: whoever reads one computes it on the spot.
ON_DEMAND = (tk.Stored, tk.Dims, tk.Iota, tk.Alias, tk.Pad)


def is_on_demand(operation: Operation) -> bool:
    return isinstance(operation, ON_DEMAND) or (isinstance(operation, tk.Pointwise) and operation.on_demand is not None)


def aligned_operands(operation: Operation) -> list[Value]:
    """The operands that are read at the member's own index."""
    if isinstance(operation, (tk.Gather, tk.Insert, tk.Scatter)):
        return operation.operands[1:]
    return operation.operands if isinstance(operation, (tk.Pointwise, tk.Reduce)) else []


def iterated_shape(operation: Operation) -> Shape:
    is_by_operand = isinstance(operation, (tk.Reduce, tk.Insert, tk.Scatter))
    return views.shape_of(aligned_operands(operation)[0] if is_by_operand else operation.result)


class Domain:
    def __init__(self, first: Operation) -> None:
        self.shape = iterated_shape(first)
        self.index = axis_symbols(self.shape)
        self.reduced: tuple[int, ...] = ()
        self.members: dict[Value, Shape] = {}
        self.add(first, self.index)

    def add(self, operation: Operation, index: Shape) -> None:
        if isinstance(operation, tk.Reduce):
            self.reduced = operation.axes
            index = tuple(0 if axis in self.reduced else at for axis, at in enumerate(index))
        if not isinstance(operation, (tk.Insert, tk.Scatter)):
            self.members[operation.result] = index

    def locate(self, operation: Operation) -> Shape | None:
        """The index at which `operation` would run, if every member that it reads is at hand there."""
        inside = [x for x in aligned_operands(operation) if views.beneath(x)[0] in self.members]
        pushed = [views.push(x, self.members[views.beneath(x)[0]]) for x in inside]
        whole = self.index if iterated_shape(operation) == self.shape else None
        index = next((landed for landed in pushed if landed is not None), whole)
        if index is None or (isinstance(operation, tk.Reduce) and index != whole):
            return None
        for operand, landed in zip(inside, pushed, strict=True):
            source, pulled = views.pull(operand, index) if landed != index else (None, ())
            if source is not None and pulled != self.members[source]:
                return None
        return index

    def varies_with_reduced_axes(self, index: Shape) -> bool:
        return not dims.symbols_of(*index).isdisjoint(dims.symbols_of(*(self.index[axis] for axis in self.reduced)))
