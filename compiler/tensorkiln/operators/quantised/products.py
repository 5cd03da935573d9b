"""Products and convolutions of quantised tensors. Sums of integers are exact, and wrap only past 32 bits."""

from __future__ import annotations

from typing import Any

from tensorkiln.composites.quantisation import centre
from tensorkiln.ir.types import F32
from tensorkiln.maths.quantisation import spread, store
from tensorkiln.operators.convolution import convolve
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, matmul, replace_at


def per_line(parameter: Tensor, matrix: Tensor, depth_axis: int) -> Tensor:
    """A scale or a zero point for all of a matrix, or for each of its lines along the axis that is summed."""
    if parameter.count == 1 or matrix.rank < 2:
        return parameter.scalar()
    lines = parameter.unsqueeze(depth_axis) if parameter.rank == 1 else parameter
    lines.broadcast_to(replace_at(matrix.shape, matrix.axis(depth_axis), 1))
    return lines


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a = centre(a, None if a_zero is None else per_line(a_zero, a, -1))
    b = centre(b, None if b_zero is None else per_line(b_zero, b, -2))
    return matmul(a, b) if a.dtype is b.dtype else matmul(a.cast(F32), b.cast(F32))


def product_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    """The scale of each element of the product of `a` and `b`."""
    scale = per_line(a_scale, a, -1) * per_line(b_scale, b, -2)
    # A vector's axis is absent from the product.
    return scale if not scale.rank or min(a.rank, b.rank) > 1 else scale.pick(-1 if b.rank == 1 else -2, 0)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    return store(sums.cast(F32) * (product_scale(a, a_scale, b, b_scale) / scale.scalar()), zero.scalar(), zero.dtype)


def _convolve_centred(
    x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, bias: Tensor | None, **geometry: Any
) -> Tensor:
    x = centre(x, None if x_zero is None else x_zero.scalar())
    w = centre(w, None if w_zero is None else spread(w_zero, w, 0, what="the weights' zero point"))
    return convolve(x, w, bias, **geometry)


@operator("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    return _convolve_centred(x, x_zero, w, w_zero, None, **geometry)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    sums = _convolve_centred(x, x_zero, w, w_zero, bias, **geometry)
    multiplier = spread(x_scale.scalar() * w_scale / scale.scalar(), sums, 1, what="the weights' scale")
    return store(sums.cast(F32) * multiplier, zero.scalar(), zero.dtype)
