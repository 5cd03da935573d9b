"""Pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.operators.arguments import (
    check_at_least,
    check_choice,
    check_rank,
    is_given,
    requested_shape,
    require_between,
    vector_of,
)
from tensorkiln.operators.arithmetic import power
from tensorkiln.operators.logic import is_nan
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.windows import Window, read_window
from tensorkiln.primitives import Tensor, as_size, full, maximum, require, scatter, tabulate, take, where
from tensorkiln.primitives.functions import windows_at


@dataclass(frozen=True)
class _Pool:
    window: Window
    space: Shape
    places: Shape

    @property
    def tap_axes(self) -> range:
        return range(1 + len(self.space), 1 + 2 * len(self.space))

    def windows(self, x: Tensor, fill: float) -> Tensor:
        """The view (batch, *places, *window, channels), with `fill` outside `x`."""
        window = self.window
        axes = zip(window.covered(self.places), window.before, self.space, strict=True)
        after = [dims.maximum(covered - start - size, 0) for covered, start, size in axes]
        padded = x.move_axis(1, -1).pad((0, *window.before, 0), (0, *after, 0), fill)
        return windows_at(padded, self.places, window.shape, window.strides, window.dilations)

    def reduce(self, combine: str, x: Tensor, fill: float) -> Tensor:
        return self.windows(x, fill).reduce(combine, self.tap_axes).move_axis(-1, 1)

    def taps_inside(self, axis: int, *, counts_padding: bool) -> Tensor:
        """For each place along an axis, how many of the window's taps count."""
        window, size = self.window, self.space[axis]
        start, end = window.before[axis], window.before[axis] + size
        start, end = (0, end + window.after[axis]) if counts_padding else (start, end)

        def is_inside(index: Shape) -> Dim:
            position = index[1] * window.strides[axis] + index[0] * window.dilations[axis]
            return dims.at_most(start, position) * dims.less(position, end)

        counts = tabulate((window.shape[axis], self.places[axis]), is_inside).sum(0)
        return counts.reshape((counts.count, *(1,) * (len(self.space) - 1 - axis)))


def _read_pool(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int,
) -> _Pool:
    space = x.shape[2:]
    window = read_window(space, kernel_shape, auto_pad, pads, strides, dilations)
    if not ceil_mode or auto_pad not in ("NOTSET", ""):
        return _Pool(window, space, window.places(space))
    places = []
    for size, start, end, span, stride in zip(
        space, window.before, window.after, window.spans, window.strides, strict=True
    ):
        last = dims.ceildiv(start + size + end - span, stride)
        require(dims.at_most(-1, last), "a window of ", window.shape, " does not fit in the padded input ", space)
        # A window that would start in the padding at the end is left out.
        never_starts_there = dims.never_negative(span - stride - end)
        places.append(as_size(last + (1 if never_starts_there else dims.less(last * stride, start + size))))
    return _Pool(window, space, tuple(places))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    node: Node,
) -> list[Tensor]:
    """NaN wins. Indices name the first of equal maxima. A window all in the padding has the index -1."""
    check_choice("storage_order", storage_order, (0, 1))
    pool = _read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = pool.reduce("max", x, x.dtype.lowest)
    if not any(node.wanted[1:]):
        return [y]
    seen, rank = pool.windows(x, x.dtype.lowest), len(pool.space)
    best = y.at(seen.shape, lambda index: (index[0], index[-1], *index[1 : 1 + rank]))
    positions = pool.windows(tabulate(x.shape, lambda index: dims.flatten_index(index, x.shape)), INT64.highest)
    first = where(seen.equal(best) | is_nan(seen), positions, INT64.highest).min(pool.tap_axes).move_axis(-1, 1)
    return [y, where(first < x.count, _column_major(first, x.shape) if storage_order else first, -1)]


def _column_major(positions: Tensor, shape: Shape) -> Tensor:
    """Row-major positions, with the spatial axes counted the other way round."""
    order = (0, 1, *reversed(range(2, len(shape))))
    table = tabulate(shape, lambda index: dims.flatten_index([index[at] for at in order], [shape[at] for at in order]))
    return take(table.reshape([table.count]), positions, 0)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """What a `ceil_mode` window has beyond the padding does not count, as in PyTorch. With nothing to count it gives 0.

    Dilated windows, which PyTorch lacks, follow ONNX's own tests instead: `count_include_pad` counts every tap.
    """
    pool = _read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    total, window = pool.reduce("add", x, 0), pool.window
    is_inside = not ceil_mode and all(amount == 0 for amount in (*window.before, *window.after))
    if is_inside or (count_include_pad and (not ceil_mode or max(window.dilations) > 1)):
        return total / dims.product(window.shape)
    count = total.like(1)
    for axis in range(len(pool.space)):
        count *= maximum(pool.taps_inside(axis, counts_padding=bool(count_include_pad)), 1).cast(x.dtype)
    return total / count


def _power(x: Tensor, p: int) -> Tensor:
    check_at_least("p", p, 1)
    return power(abs(x), x.like(p))


def _root(x: Tensor, p: int) -> Tensor:
    return power(x, x.like(1 / p))


@operator("LpPool", since=2)
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    p: int,
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    pool = _read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _root(pool.reduce("add", _power(x, p), 0), p)


def _spatial_axes(x: Tensor) -> range:
    check_rank(x, 2, or_more=True)
    return range(2, x.rank)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial_axes(x), keepdims=True)


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _root(_power(x, p).sum(_spatial_axes(x), keepdims=True), p)


@operator("MaxUnpool", since=9, widens=False)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The indices are positions in the flattened output."""
    window = read_window(x.shape[2:], kernel_shape, "NOTSET", pads, strides, None)
    axes = zip(window.covered(x.shape[2:]), window.before, window.after, strict=True)
    inferred = (*x.shape[:2], *(covered - start - end for covered, start, end in axes))
    shape = requested_shape(
        vector_of(output_shape, x.rank, "output_shape").dims() if is_given(output_shape) else inferred
    )
    indices = indices.conform(x.shape, "the indices")
    require_between(indices, dims.product(shape) - 1, "the index ")
    return scatter(full([dims.product(shape)], 0, x.dtype), x, lambda _: [indices]).reshape(shape)
