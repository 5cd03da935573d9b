"""Crops, pools and convolutions of images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT32
from tensorkiln.maths.checks import check_choice, check_rank, requested_shape, require_between, vector_of
from tensorkiln.maths.scans import cumulative
from tensorkiln.operators.convolution import convolve_transposed
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.windows import read_window
from tensorkiln.primitives import Tensor, arange, as_size, floor, require, tabulate, take, where, windows


def _crop_positions(start: Tensor, end: Tensor, count: Dim, size: Dim) -> Tensor:
    """In pixels, as (crops, count). A single one lies in the middle."""
    last, step = start.like(size - 1), arange(count)
    between = start * last + step.cast(start.dtype) * ((end - start) * last / dims.maximum(count - 1, 1))
    return where(step.equal(count - 1), where(step.equal(0), (start + end) * 0.5, end) * last, between)


@contributed("CropAndResize", "X:T rois:T batch_indices:int32 crop_size:int32 -> Y:T", decides=True)
def crop_and_resize(
    x: Tensor, boxes: Tensor, images: Tensor, size: Tensor, *, mode: str = "bilinear", extrapolation_value: float = 0
) -> Tensor:
    check_choice("mode", mode.lower(), ("bilinear", "nearest"))
    check_rank(x, 4)
    check_rank(images, 1, "batch_indices")
    require_between(images, x.shape[0] - 1, "the image ")
    crops, (height, width) = images.count, requested_shape(vector_of(size, 2, "crop_size").dims())
    top, left, bottom, right = (boxes.conform((crops, 4), "rois").slice(1, at, 1) for at in range(4))
    rows = _crop_positions(top, bottom, height, x.shape[2]).reshape((crops, 1, height, 1))
    columns = _crop_positions(left, right, width, x.shape[3]).reshape((crops, 1, 1, width))

    def pixels(row: Tensor, column: Tensor) -> Tensor:
        return x.at(
            (crops, x.shape[1], height, width), lambda at: (images.reshape((crops, 1, 1, 1)), at[1], row, column)
        )

    def blend(position: Tensor, read: Callable[[Tensor], Tensor]) -> Tensor:
        if mode.lower() == "nearest":
            return read(floor(position + 0.5))
        low = read(floor(position))
        return low + (read(position.apply("ceil")) - low) * (position - floor(position))

    y = blend(rows, lambda row: blend(columns, partial(pixels, row)))
    is_inside = (rows >= 0) & (rows <= x.shape[2] - 1) & (columns >= 0) & (columns <= x.shape[3] - 1)
    return where(is_inside, y, extrapolation_value)


@contributed("ConvTransposeWithDynamicPads", "X:T W:T Pads?:int64 B?:T -> Y:T", like=("ConvTranspose", 11))
def convolve_transposed_and_crop(
    x: Tensor, weights: Tensor, crops: Tensor | None = None, bias: Tensor | None = None, **geometry: Any
) -> Tensor:
    geometry |= {} if crops is None else {"pads": None}
    y, rank = convolve_transposed(x, weights, bias, **geometry), x.rank - 2
    if crops is None or geometry["auto_pad"] != "NOTSET":
        return y
    amounts = [-as_size(amount, "a pad") for amount in vector_of(crops, 2 * rank, "Pads").dims()]
    return y.pad((0, 0, *amounts[:rank]), (0, 0, *amounts[rank:]))


@contributed("MaxpoolWithMask", "X:float M:int32 -> Y:float", hints={"storage_order": "int"})
def masked_max_pool(
    x: Tensor,
    mask: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Each row of a window ends at the first zero of the mask, which is read as ONNX Runtime reads it."""
    check_rank(x, 3, or_more=True)
    batch, channels, *space = x.shape
    window, area = read_window(tuple(space), kernel_shape, auto_pad, pads, strides, None), dims.product(space)
    mask = mask.conform((*mask.shape[:2], *space), "the mask")
    planes = dims.product(mask.shape[:2])
    require(dims.less(0, planes), "the mask is empty")
    place = tabulate(x.shape, lambda at: dims.flatten_index(at[2:], space))
    start = tabulate(
        (batch, channels, *(1,) * len(space)), lambda at: dims.mod((at[0] * channels + at[1]) * area, planes)
    )
    is_open = ~take(mask.reshape((mask.count,)), start + place, 0).equal(0)
    is_open = is_open | place.equal(0) if len(space) > 1 else is_open
    lowest = float(np.finfo(np.float32).min)

    def seen(image: Tensor, fill: float) -> Tensor:
        padded = image.move_axis(1, -1).pad((0, *window.before, 0), (0, *window.after, 0), fill)
        return windows(padded, window.shape, window.strides, window.dilations)

    taps = where(cumulative("mul", seen(is_open.cast(INT32), 1), 2 * len(space)) > 0, seen(x, lowest), lowest)
    return taps.max(range(1 + len(space), 1 + 2 * len(space))).move_axis(-1, 1)
