"""Weights that a run picks from a constant stack of matrices, as a mixture does its experts.

The whole stack is packed when the model is compiled, and the run picks among the packed matrices.
"""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Value
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.definitions import apply_map, axis_symbols

_MAX_DEPTH = 12


def picked_axes(index: Shape) -> list[int]:
    """The axes at which a matrix's source is read at a place that only the run knows."""
    own = dims.symbols_of(*axis_symbols((dims.MAX_SIZE,) * 2))
    return [axis for axis, entry in enumerate(index) if (used := dims.symbols_of(entry)) and used.isdisjoint(own)]


def comes_from_banks(value: Value, depth: int = _MAX_DEPTH) -> bool:
    """Whether a value is an elementwise formula over constants, however those are indexed."""
    source = views.beneath(value)[0]
    if isinstance(source.producer, tk.Pointwise) and not is_constant(source):
        return depth > 0 and all(comes_from_banks(operand, depth - 1) for operand in source.producer.operands)
    return is_constant(source)


def as_pick(b: Tensor) -> tuple[Tensor, Dim] | None:
    """The constant stack that a matrix is picked from, and its place there."""
    source, index = views.pull(b.value, axis_symbols(b.shape))
    if b.rank != 2 or picked_axes(index) != [0] or not is_constant(source):
        return None
    bank = Tensor(source)
    stack = bank.at((bank.shape[0], *b.shape), lambda at: (at[0], *apply_map(index[1:], at[1:])))
    return (stack, index[0]) if is_constant(stack.value) else None
