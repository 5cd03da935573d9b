"""Writes products and convolutions as `tk.contract`, on columns packed into panels that suit the target.

Packing is only a view and a copy. For weights, `fold` then does it at compile time. A convolution reads its windows
through a view of the padded input, so nothing like im2col is ever stored.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorkiln.formats import Format
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT16, UINT8, TensorType
from tensorkiln.kernels import dot_products
from tensorkiln.kernels.expansion import SLAB_STEPS
from tensorkiln.kernels.planning_sizes import lanes_of
from tensorkiln.kernels.register_shapes import MAX_ROWS, MAX_SCATTERED_ROWS, Tiling
from tensorkiln.kernels.step_pairs import MAX_SPREAD
from tensorkiln.packing.banks import as_pick
from tensorkiln.packing.halves import in_pairs, is_widened_half
from tensorkiln.packing.narrow_weights import narrow_panels
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.functions import windows_at
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import Operand, emit
from tensorkiln.targets.target import Target

# With fewer channels than this an image is read where it lies: its planes are few enough for the cache to follow.
FEW_CHANNELS = 8
# Packing a matrix at run time costs about as much as multiplying this many rows by it where it lies.
_FEW_ROWS = 4
_ANY_ROWS = dims.symbol("rows")


def stored(x: Tensor) -> Tensor:
    """`x` in row-major memory."""
    source, chain = views.beneath(x.value)
    is_computed_on_demand = isinstance(source.producer, (tk.Pad, tk.Iota, tk.Dims))
    return emit(tk.Copy, [x]) if is_computed_on_demand or any(isinstance(view, tk.View) for view in chain) else x


def stride_of(x: Tensor, axis: int) -> Dim | None:
    """How far apart in memory the elements along an axis are, if they are in memory and evenly spaced."""
    source, index = views.pull(x.value, axis_symbols(x.shape))
    if stored(Tensor(source)).value is not source:
        return None
    return dims.stride_along(dims.flatten_index(index, views.shape_of(source)), axis_name(x.axis(axis)))


def is_taken_in_place(product: tk.Product) -> bool:
    a, b = map(views.shape_of, product.operands)
    rows = a[-2] if len(b) > 2 else dims.product(a[:-1])
    return isinstance(product, tk.Matmul) and dims.at_most(rows, _FEW_ROWS) == 1 and not is_constant(product.weights)


def pad_axis(x: Tensor, axis: int, multiple: int) -> Tensor:
    after = [
        dims.ceildiv(size, multiple) * multiple - size if at == x.axis(axis) else 0 for at, size in enumerate(x.shape)
    ]
    return x.pad((0,) * x.rank, after)


def padding_after(conv: tk.Conv) -> list[Dim]:
    """How far its last windows reach past the image."""
    places, window, space = (views.shape_of(x) for x in (conv.result, conv.weights, conv.rows))
    axes = zip(places[1:-1], window[:-2], conv.strides, conv.dilations, conv.before, space[1:-1], strict=True)
    return [
        dims.maximum((count - 1) * stride + (taps - 1) * dilation + 1 - start - size, 0)
        for count, taps, stride, dilation, start, size in axes
    ]


def _are_halved_filters(weights: Tensor) -> bool:
    return is_widened_half(weights.value) and weights.shape[-2] % SLAB_STEPS == 0


def _is_known_to_be(weights: Tensor, test: Callable[[Array], object]) -> bool:
    return is_constant(weights.value) and all(map(test, contents(views.beneath(weights.value)[0])))


def is_finite(weights: Tensor) -> bool:
    """Zero times an infinity is NaN, so zeros can be skipped only beside weights that are known not to be."""
    with np.errstate(all="ignore"):
        return _is_known_to_be(weights, lambda array: np.isfinite(array.sum()))


def _are_small(weights: Tensor, total: int) -> bool:
    """Only a guess at what pays. The kernel looks at each weight."""
    most = (MAX_SPREAD * total) ** 2
    return _is_known_to_be(
        weights, lambda array: np.square(array, dtype=np.int16).sum(dtype=np.int64) <= most * array.size
    )


def _most_rows(a: Tensor) -> int:
    return MAX_ROWS if isinstance(a.shape[-1], int) else MAX_SCATTERED_ROWS


def _in_whole_panels(b: Tensor, width: int) -> Tensor:
    """No one reads the results of the extra columns. Repeating the last one costs a transposition less than padding."""
    if is_constant(views.beneath(b.value)[0]) or (stride_of(b, -2) != 1) or b.shape[-1] % width == 0:
        return pad_axis(b, -1, width)
    *leading, columns = b.shape
    return b.at(
        (*leading, dims.ceildiv(columns, width) * width), lambda at: (*at[:-1], dims.minimum(at[-1], columns - 1))
    )


def _in_panels(words: Tensor, width: int, batch_rank: int) -> Tensor:
    count = dims.ceildiv(words.shape[-1], width)
    return stored(_in_whole_panels(words, width).reshape((*words.shape[:-1], count, width)).move_axis(-2, batch_rank))


@dataclass(frozen=True)
class Packer:
    """The operands have the `format`'s types, but for floats that a run makes to be paired as halves.

    If it `seeks_zeros`, the rows are likely to hold many. If it `shares` the weights with other products, they are
    packed for any number of rows, and so stored once. No byte of the rows is above `largest_row`.
    """

    target: Target
    format: Format
    seeks_zeros: bool = False
    shares: bool = False
    largest_row: int = int(UINT8.highest)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = pad_axis(a, -1, self.format.group), pad_axis(b, -2, self.format.group)
        # A group is read in one load.
        is_readable = (stride := stride_of(a, -1)) is not None and (self.format.group == 1 or stride == 1)
        return self.contract(a if is_readable else stored(a), b, b.rank - 2, _most_rows(a))

    def multiply_words(self, a: Tensor, b: Tensor) -> Tensor:
        """Each element of both holds a step's group."""
        batch_rank, columns = b.rank - 2, b.shape[-1]
        tiling = Tiling(dims.product(a.shape[batch_rank:-1]), self.format, self.target, _most_rows(a))
        width = tiling.panel_width(columns)
        operands, result = [a, _in_panels(b, width, batch_rank)], TensorType(self.format.sums, (*a.shape[:-1], columns))
        return emit(tk.Contract, operands, result, batch_rank=batch_rank, format=self.format.name)

    def contract(self, a: Tensor, b: Tensor, batch_rank: int, max_rows: int = MAX_ROWS) -> Tensor:
        """(*batch, *rows, *depth) by (*batch, *depth, columns)."""
        batch, depth, columns = b.shape[:batch_rank], b.shape[batch_rank:-1], b.shape[-1]
        rows, format, group = a.shape[batch_rank : -len(depth)], self.format, self.format.group
        result = TensorType(format.sums, (*batch, *rows, columns))
        if group == 1 and a.dtype.is_float and self._has_few_columns(a, depth, columns):
            panels = stored(b.move_axis(-1, batch_rank).unsqueeze(-1))
            return emit(tk.Contract, [a, panels], result, batch_rank=batch_rank)
        tiling = Tiling(_ANY_ROWS if self.shares else dims.product(rows), format, self.target, max_rows)
        width = tiling.panel_width(columns)
        attributes: dict[str, object] = {"batch_rank": batch_rank}
        attributes |= {"format": format.name} if format.name else {}
        if self.seeks_zeros and group == 1 and a.dtype.is_float and is_finite(b):
            attributes["skips_zeros"] = True
        if format.has_short_sums(self.target) and _are_small(b, most := int(INT16.highest) // self.largest_row):
            attributes["pairs_up_to"] = most
        shape = (*batch, dims.ceildiv(columns, width), *depth[:-1], depth[-1] // group, width)
        members = (group,) if group > 1 else ()
        a = a.reshape((*a.shape[:-1], depth[-1] // group, group)) if members else a

        def source(index: Shape) -> Shape:
            *steps, last, lane, member = index[batch_rank + 1 :]
            return (*index[:batch_rank], *steps, last * group + member, index[batch_rank] * width + lane)

        # A grouped format is as narrow in memory as its record says.
        matrix = b.reshape((dims.product(depth), columns)) if not batch and _are_halved_filters(b) else b
        if not members and (narrow := narrow_panels(matrix, width)) is not None:
            return emit(tk.Contract, [a, narrow.reshape(shape)], result, **attributes)
        if not members and (picked := as_pick(b)) is not None:
            bank, place = picked
            every = pad_axis(bank, -1, width).at((bank.shape[0], *shape), lambda at: (at[0], *source((*at[1:], 0))))
            return emit(tk.Contract, [a, stored(every).pick(0, place)], result, **attributes)
        if b.dtype is not format.weights:
            panels = _in_panels(in_pairs(b, along_depth=stride_of(b, -2) == 1), width, batch_rank)
            return emit(tk.Contract, [a, panels], result, **attributes)
        panels = _in_whole_panels(b, width).at((*shape, group), source).reshape((*shape, *members))
        return emit(tk.Contract, [a, stored(panels)], result, **attributes)

    def _has_few_columns(self, a: Tensor, depth: Shape, columns: Dim) -> bool:
        """So few that the vectors had better lie along the depth, as far as that is contiguous in `a`."""
        stretch: Dim = 1
        for axis in range(-1, -len(depth) - 1, -1):
            if a.shape[axis] != 1 and stride_of(a, axis) != stretch:
                break
            stretch *= a.shape[axis]
        return dot_products.pays(columns, dims.product(depth), stretch, lanes_of(a.dtype, self.target))

    def convolve(self, conv: tk.Conv, x: Tensor, weights: Tensor, fill: Operand = 0) -> Tensor:
        """`conv` gives the attributes and the result's shape."""
        strides, dilations, before, groups = conv.strides, conv.dilations, conv.before, conv.groups
        shape, weights = tensor_type(conv.result).shape, pad_axis(weights, -2, self.format.group)
        *window, depth, width = weights.shape
        stays_put = self.format.group == 1 and dims.less(x.shape[-1], FEW_CHANNELS) == 1
        order = (views.memory_order(x.value) if stays_put else None) or range(x.rank)
        sides = ((0, *before, 0), (0, *padding_after(conv), depth * groups - x.shape[-1]))
        ahead, behind = ([side[axis] for axis in order] for side in sides)
        padded = stored(x.transpose(order).pad(ahead, behind, fill)).transpose(
            [order.index(axis) for axis in range(x.rank)]
        )
        seen = windows_at(padded, shape[1:-1], window, strides, dilations)
        is_pointwise = all(size == 1 for size in (*window, *strides)) and padded.shape[:-1] == x.shape[:-1]
        max_rows = MAX_ROWS if is_pointwise else MAX_SCATTERED_ROWS
        if groups == 1:
            return self.contract(seen, weights, 0, max_rows)
        by_group = seen.at(
            (groups, *seen.shape[:-1], depth), lambda index: (*index[1:-1], index[0] * depth + index[-1])
        )
        filters = weights.reshape((*window, depth, groups, width // groups)).move_axis(-2, 0)
        return self.contract(by_group, filters, 1, max_rows).move_axis(0, -2).reshape(shape)
