"""Writes products and convolutions as `tk.contract`, on columns packed into panels that suit the target.

Packing is only a view and a copy. For weights, `fold` then does it at compile time. A convolution reads its windows
through a view of the padded input, so nothing like im2col is ever stored.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import INT32, TensorType
from tensorkiln.kernels import tiles
from tensorkiln.kernels.dots import Instruction
from tensorkiln.passes.narrow_weights import narrow_panels
from tensorkiln.passes.zeros import can_skip_zeros
from tensorkiln.primitives import Tensor, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.functions import windows_at
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import Operand, emit
from tensorkiln.targets.target import Target

# With fewer channels than this an image is read where it lies: its planes are few enough for the cache to follow.
_FEW_CHANNELS = 8


def stored(x: Tensor) -> Tensor:
    """`x` in row-major memory."""
    source, chain = views.beneath(x.value)
    is_computed_on_demand = source.producer is not None and source.producer.name in ("tk.pad", "tk.iota", "tk.dims")
    return emit("copy", [x]) if is_computed_on_demand or any(view.name == "tk.view" for view in chain) else x


def stride_of(x: Tensor, axis: int) -> Dim | None:
    """How far apart in memory the elements along an axis are, if they are in memory and evenly spaced."""
    source, index = views.pull(x.value, axis_symbols(x.shape))
    if stored(Tensor(source)).value is not source:
        return None
    return dims.stride_along(dims.flatten_index(index, views.shape_of(source)), axis_name(x.axis(axis)))


def _pad_axis(x: Tensor, axis: int, multiple: int) -> Tensor:
    after = [
        dims.ceildiv(size, multiple) * multiple - size if at == x.axis(axis) else 0 for at, size in enumerate(x.shape)
    ]
    return x.pad((0,) * x.rank, after)


@dataclass(frozen=True)
class Packer:
    """With an `instruction`, the operands are small integers, and the result is i32."""

    target: Target
    instruction: Instruction | None = None
    seeks_zeros: bool = False

    @property
    def _group(self) -> int:
        return 1 if self.instruction is None else self.instruction.group

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = _pad_axis(a, -1, self._group), _pad_axis(b, -2, self._group)
        stride = stride_of(a, -1)
        is_readable = stride is not None if self.instruction is None else stride == 1
        max_rows = tiles.MAX_ROWS if isinstance(a.shape[-1], int) else tiles.MAX_SCATTERED_ROWS
        return self.contract(a if is_readable else stored(a), b, b.rank - 2, max_rows)

    def contract(self, a: Tensor, b: Tensor, batch_rank: int, max_rows: int = tiles.MAX_ROWS) -> Tensor:
        """(*batch, *rows, *depth) by (*batch, *depth, columns)."""
        batch, depth, columns = b.shape[:batch_rank], b.shape[batch_rank:-1], b.shape[-1]
        rows, instruction, group = a.shape[batch_rank : -len(depth)], self.instruction, self._group
        result = TensorType(a.dtype if instruction is None else INT32, (*batch, *rows, columns))
        temporaries = None if instruction is None else instruction.temporaries
        width = tiles.panel_width(dims.product(rows), columns, result.dtype, self.target, max_rows, temporaries)

        def source(index: Shape) -> Shape:
            *steps, last, lane, member = index[batch_rank + 1 :]
            return (*index[:batch_rank], *steps, last * group + member, index[batch_rank] * width + lane)

        if instruction is None and (narrow := narrow_panels(b, width)) is not None:
            return emit("contract", [a, narrow], result, batch_rank=0)
        shape = (*batch, dims.ceildiv(columns, width), *depth[:-1], depth[-1] // group, width)
        panels = _pad_axis(b, -1, width).at((*shape, group), source)
        if instruction is None:
            sparse = {"skips_zeros": True} if self.seeks_zeros and can_skip_zeros(a, b) else {}
            return emit("contract", [a, stored(panels.reshape(shape))], result, batch_rank=batch_rank, **sparse)
        words = a.reshape((*a.shape[:-1], depth[-1] // group, group))
        return emit("contract", [words, stored(panels)], result, batch_rank=batch_rank, instruction=instruction.name)

    def convolve(self, conv: Operation, x: Tensor, weights: Tensor, fill: Operand = 0) -> Tensor:
        """`conv` gives the attributes and the result's shape."""
        strides, dilations, before, groups = (
            conv.attributes[key] for key in ("strides", "dilations", "before", "groups")
        )
        shape, weights = tensor_type(conv.result).shape, _pad_axis(weights, -2, self._group)
        *window, depth, width = weights.shape
        after = [
            dims.maximum((places - 1) * stride + (taps - 1) * dilation + 1 - start - size, 0)
            for places, taps, stride, dilation, start, size in zip(
                shape[1:-1], window, strides, dilations, before, x.shape[1:-1], strict=True
            )
        ]
        stays_put = self.instruction is None and dims.less(x.shape[-1], _FEW_CHANNELS) == 1
        order = (views.memory_order(x.value) if stays_put else None) or range(x.rank)
        sides = ((0, *before, 0), (0, *after, depth * groups - x.shape[-1]))
        ahead, behind = ([side[axis] for axis in order] for side in sides)
        padded = stored(x.transpose(order).pad(ahead, behind, fill)).transpose(
            [order.index(axis) for axis in range(x.rank)]
        )
        seen = windows_at(padded, shape[1:-1], window, strides, dilations)
        is_pointwise = all(size == 1 for size in (*window, *strides)) and padded.shape[:-1] == x.shape[:-1]
        max_rows = tiles.MAX_ROWS if is_pointwise else tiles.MAX_SCATTERED_ROWS
        if groups == 1:
            return self.contract(seen, weights, 0, max_rows)
        by_group = seen.at(
            (groups, *seen.shape[:-1], depth), lambda index: (*index[1:-1], index[0] * depth + index[-1])
        )
        filters = weights.reshape((*window, depth, groups, width // groups)).move_axis(-2, 0)
        return self.contract(by_group, filters, 1, max_rows).move_axis(0, -2).reshape(shape)
