"""Products and convolutions become `tk.contract`, on columns packed into panels that suit the target.

Packing is only a view and a copy. For weights, `fold` then does it at compile time. A convolution reads its windows
through a view of the padded input, so nothing like im2col is ever stored.
"""

from __future__ import annotations

from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import TensorType
from tensorkiln.kernels import depthwise, tiles
from tensorkiln.passes.context import Context
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.functions import windows_at
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit
from tensorkiln.target import Target

# With fewer channels than this an image is read where it lies: its planes are few enough for the cache to follow.
_FEW_CHANNELS = 8


def pack(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_pack, context.target))


def _pack(target: Target, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if operation.name == "tk.matmul":
        a, b = operands
        return contract(a if _is_strided(a) else stored(a), b, b.rank - 2, target)
    if operation.name == "tk.conv" and depthwise.suits(operation):
        return emit("conv", [stored(x) for x in operands], tensor_type(operation.result), **operation.attributes)
    return _convolve(operation, *operands, target) if operation.name == "tk.conv" else None


def stored(x: Tensor) -> Tensor:
    """`x` in row-major memory."""
    source, chain = views.beneath(x.value)
    is_computed_on_demand = source.producer is not None and source.producer.name in ("tk.pad", "tk.iota", "tk.dims")
    return emit("copy", [x]) if is_computed_on_demand or any(view.name == "tk.view" for view in chain) else x


def _is_strided(x: Tensor) -> bool:
    """Whether each row of `x` is evenly spaced in memory, so that a product can read it in place."""
    source, index = views.pull(x.value, axis_symbols(x.shape))
    position = dims.flatten_index(index, views.shape_of(source))
    is_stored = stored(Tensor(source)).value is source
    return is_stored and dims.stride_along(position, axis_name(x.rank - 1)) is not None


def contract(a: Tensor, b: Tensor, batch_rank: int, target: Target, max_rows: int = tiles.MAX_ROWS) -> Tensor:
    """(*batch, *rows, *depth) by (*batch, *depth, columns)."""
    batch, depth, columns = b.shape[:batch_rank], b.shape[batch_rank:-1], b.shape[-1]
    rows = a.shape[batch_rank : -len(depth)]
    width = tiles.panel_width(dims.product(rows), columns, a.dtype, target, max_rows)
    count = dims.ceildiv(columns, width)
    padded = b.pad((0,) * b.rank, (*(0,) * (b.rank - 1), count * width - columns))
    panels = padded.at(
        (*batch, count, *depth, width),
        lambda index: (*index[:batch_rank], *index[batch_rank + 1 : -1], index[batch_rank] * width + index[-1]),
    )
    return emit("contract", [a, stored(panels)], TensorType(a.dtype, (*batch, *rows, columns)), batch_rank=batch_rank)


def _convolve(operation: Operation, x: Tensor, weights: Tensor, target: Target) -> Tensor:
    strides, dilations, before, groups = (
        operation.attributes[key] for key in ("strides", "dilations", "before", "groups")
    )
    result = tensor_type(operation.result)
    *window, depth, width = weights.shape
    axes = zip(result.shape[1:-1], window, strides, dilations, before, x.shape[1:-1], strict=True)
    after = [
        dims.maximum((places - 1) * stride + (taps - 1) * dilation + 1 - start - size, 0)
        for places, taps, stride, dilation, start, size in axes
    ]
    order = (views.memory_order(x.value) if dims.less(x.shape[-1], _FEW_CHANNELS) == 1 else None) or range(x.rank)
    amounts = [[(0, *side, 0)[axis] for axis in order] for side in (before, after)]
    padded = stored(x.transpose(order).pad(*amounts)).transpose([order.index(axis) for axis in range(x.rank)])
    seen = windows_at(padded, result.shape[1:-1], window, strides, dilations)
    is_pointwise = all(size == 1 for size in (*window, *strides)) and padded.shape == x.shape
    max_rows = tiles.MAX_ROWS if is_pointwise else tiles.MAX_SCATTERED_ROWS
    if groups == 1:
        return contract(seen, weights, 0, target, max_rows)
    by_group = seen.at((groups, *seen.shape[:-1], depth), lambda index: (*index[1:-1], index[0] * depth + index[-1]))
    filters = weights.reshape((*window, depth, groups, width // groups)).move_axis(-2, 0)
    return contract(by_group, filters, 1, target, max_rows).move_axis(0, -2).reshape(result.shape)
