"""Weights that a model stores narrow stay narrow in the library, and in the memory traffic of every run.

Such weights are an elementwise formula over constants: a cast, or a dequantisation. Each constant is packed on its
own, and the formula is left for the product's kernel to evaluate.
"""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import BF16, TensorType
from tensorkiln.kernels.expansion import SLAB_STEPS
from tensorkiln.packing.banks import comes_from_banks, picked_axes
from tensorkiln.primitives import Tensor, replace_at, tabulate, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.definitions import apply_map, axis_name, axis_symbols
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.tensor import emit

# Smaller weights stay in the cache however they are stored.
_MIN_BYTES = 1 << 16
_ROOM_FOR_SCALES = 1 << 12
_MAX_OPERATIONS = 12


def narrow_panels(b: Tensor, width: int) -> Tensor | None:
    """The panels of a matrix as a formula over packed constants, if those take at most half its memory."""
    depth, columns = b.shape[0], b.shape[-1]
    wide_bytes = dims.bounds(b.count)[0] * b.dtype.size
    if b.rank != 2 or depth % SLAB_STEPS != 0 or wide_bytes < _MIN_BYTES:
        return None
    if not (is_constant(b.value) or (isinstance(b.count, int) and comes_from_banks(b.value))):
        return None
    packing = _Packing((dims.ceildiv(columns, width), depth, width), columns)
    panels = packing.of(b.value, axis_symbols(b.shape))
    # A constant that is merely repeated is no formula, and must be packed whole.
    return panels if packing.operations and 0 < 2 * packing.bytes <= wide_bytes + _ROOM_FOR_SCALES else None


class _Packing:
    def __init__(self, shape: Shape, columns: dims.Dim) -> None:
        self.shape, self.columns = shape, columns
        self.bytes = self.operations = 0

    def of(self, value: Value, index: Shape) -> Tensor | None:
        """The packed form of `value`, whose element at `index` belongs to depth `d0` and column `d1`."""
        source, index = views.pull(value, index)
        producer, is_whole = source.producer, tensor_type(source).count == self.shape[1] * self.columns
        if isinstance(producer, tk.Iota):
            (entry,) = apply_map((producer.value,), index)
            return tabulate(self.shape, lambda at: apply_map((entry,), (at[1], at[0] * self.shape[2] + at[2]))[0])
        is_rounded = isinstance(producer, tk.Cast) and tensor_type(source).dtype is BF16
        if not isinstance(producer, tk.Pointwise) or isinstance(producer, tk.Copy) or is_rounded or not is_whole:
            return self._constant(Tensor(source), index)
        self.operations += 1
        operands = (
            [self.of(operand, index) for operand in producer.operands] if self.operations <= _MAX_OPERATIONS else [None]
        )
        if any(operand is None for operand in operands):
            return None
        type = TensorType(tensor_type(source).dtype, self.shape)
        packed = active_graph().emit(producer.name, [x.value for x in operands if x is not None], type)
        if isinstance(packed.producer, tk.Pointwise):
            packed.producer.on_demand = Unit()
        return Tensor(packed)

    def _constant(self, x: Tensor, index: Shape) -> Tensor | None:
        """A constant with an axis for the columns becomes (panel, its other axes, column). Any other stays as it is."""
        panels, _, width = self.shape
        axes = [axis for axis, entry in enumerate(index) if axis_name(1) in dims.symbols_of(entry)]
        if not axes:
            return x.at(self.shape, lambda at: apply_map(index, (at[1], 0)))
        if len(axes) > 1:
            return None
        if dims.symbol_name(index[axes[0]]) is None or x.shape[axes[0]] != self.columns:
            return self._with_column_axis(x, index, axes[0])
        read = dims.product(size for axis, size in enumerate(x.shape) if axis not in picked_axes(index))
        self.bytes += dims.bounds(read)[0] * x.dtype.size
        moved, rest = x.move_axis(axes[0], -1), index[: axes[0]] + index[axes[0] + 1 :]
        nothing = (0,) * x.rank
        padded = moved.pad(nothing, replace_at(nothing, x.rank - 1, panels * width - self.columns))
        packed = emit(tk.Copy, [padded.reshape((*moved.shape[:-1], panels, width)).move_axis(-2, 0)])
        return packed.at(self.shape, lambda at: (at[0], *apply_map(rest, (at[1], 0)), at[2]))

    def _with_column_axis(self, x: Tensor, index: Shape, axis: int) -> Tensor | None:
        """Scales that are stored flat first get an axis that is just the columns."""
        depth, column = axis_symbols((self.shape[1], self.columns))
        by_column = dims.substitute(index[axis], {axis_name(0): 0})
        by_depth = index[axis] - by_column
        if axis_name(1) in dims.symbols_of(by_depth) or not dims.never_negative(by_depth) or self.columns == 1:
            return None
        shape = (*x.shape[:axis], self.columns, dims.bounds(by_depth)[1] + 1, *x.shape[axis + 1 :])

        def source(at: Shape) -> Shape:
            return (*at[:axis], apply_map((by_column,), (depth, at[axis]))[0] + at[axis + 1], *at[axis + 2 :])

        return self._constant(x.at(shape, source), (*index[:axis], column, by_depth, *index[axis + 1 :]))
