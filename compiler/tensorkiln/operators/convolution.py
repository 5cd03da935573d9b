"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import read_window
from tensorkiln.primitives import Tensor, conv, require


@operator("Conv")
def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    if group < 1:
        raise InvalidError("bad-attribute", f"group must be at least 1, not {group}")
    window = read_window(x.shape[2:], weights.shape[2:], auto_pad, pads, strides, dilations)
    if kernel_shape:
        agree = dims.product(map(dims.equal, kernel_shape, window.shape)) * int(len(kernel_shape) == len(window.shape))
        require(agree, "kernel_shape is ", kernel_shape, ", but the weights have the shape ", weights.shape)
    y = conv(
        x,
        weights,
        strides=window.strides,
        dilations=window.dilations,
        before=window.before,
        after=window.after,
        groups=group,
    )
    return y if bias is None else y + per_channel(bias.conform(weights.shape[:1], "the bias"), y)


def per_channel(vector: Tensor, like: Tensor) -> Tensor:
    """A vector shaped to broadcast along axis 1 of `like`."""
    return vector.reshape((vector.count, *(1,) * (like.rank - 2)))
