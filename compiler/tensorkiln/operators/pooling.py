"""Pools."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.maths import pooling
from tensorkiln.maths.checks import check_choice, requested_shape, vector_of
from tensorkiln.maths.transposed_convolution import spread_sizes
from tensorkiln.operators.arguments import is_given
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.windows import read_window
from tensorkiln.primitives import Tensor, tabulate, take, where

operator("GlobalAveragePool")(pooling.global_average_pool)
operator("GlobalMaxPool")(pooling.global_max_pool)
operator("GlobalLpPool", since=2)(pooling.global_lp_pool)


def read_pool(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: int = 0,
) -> pooling.Pool:
    window = read_window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    return pooling.place_pool(window, x.shape[2:], rounds_up=bool(ceil_mode) and auto_pad in ("NOTSET", ""))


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
    """NaN wins. Indices name the first of equal maxima. A window all in the padding has the index -1.

    As in ONNX Runtime, a pool's window that is wider than the padded input by less than a stride still has one place.
    """
    check_choice("storage_order", storage_order, (0, 1))
    pool = read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = pooling.max_pool(x, pool)
    if not any(node.wanted[1:]):
        return [y]
    first = pooling.positions_of_maxima(x, y, pool)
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
    node: Node,
) -> Tensor:
    """What a `ceil_mode` window has beyond the padding does not count, as in PyTorch. With nothing to count it gives 0.

    Dilated windows, which PyTorch lacks, follow ONNX's own tests instead: `count_include_pad` counts every tap. Without
    `ceil_mode` it does so before opset 19, as in ONNX Runtime.
    """
    pool = read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    counts_overhang = max(pool.window.dilations) > 1 if ceil_mode else node.opset < 19
    return pooling.average_pool(x, pool, counts_padding=bool(count_include_pad), counts_overhang=counts_overhang)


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
    return pooling.lp_pool(x, read_pool(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode), p)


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
    inferred = (*x.shape[:2], *spread_sizes(x.shape[2:], window, [0] * len(kernel_shape)))
    sizes = vector_of(output_shape, x.rank, "output_shape").dims() if is_given(output_shape) else inferred
    return pooling.unpool(x, indices, requested_shape(sizes))
