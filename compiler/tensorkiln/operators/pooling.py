"""Pools."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import read_window
from tensorkiln.primitives import Tensor, windows


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = read_window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    padded = x.move_axis(1, -1).pad((0, *window.before, 0), (0, *window.after, 0), x.dtype.lowest)
    seen = windows(padded, window.shape, window.strides, window.dilations)
    return seen.max(range(x.rank - 1, seen.rank - 1)).move_axis(-1, 1)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), keepdims=True)
