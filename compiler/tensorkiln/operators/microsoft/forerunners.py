"""Operators that have since entered ONNX, or that it dropped as experiments and ONNX Runtime still runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorkiln.maths.activations import softplus
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.convolution import add_bias
from tensorkiln.maths.generators import range_of
from tensorkiln.maths.grids import grid_sample
from tensorkiln.maths.indexing import gather_slices
from tensorkiln.operators.generators import triangle
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.movement import slice_
from tensorkiln.operators.shapes import unsqueeze
from tensorkiln.operators.windows import per_axis
from tensorkiln.primitives import Tensor, as_size, constant, tanh

_experiment = partial(contributed, domain="")

contributed("ExpandDims", "X:Data axis:int32 -> Y:Data")(unsqueeze)
contributed("GatherND", "data:Data indices:Index -> output:Data")(gather_slices)
contributed("GridSample", "X:T Grid:T -> Y:T", like=("GridSample", 16))(grid_sample)
contributed("Trilu", "X:Data k?:int64 -> Y:Data", like=("Trilu", 14))(triangle)
_experiment("DynamicSlice", "data:Data starts:Index ends:Index axes?:Index -> output:Data")(slice_)


@contributed("Range", "start:Number limit:Number delta?:Number -> Y:Number")
def range_with_default(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return range_of(start, limit, start.like(1) if delta is None else delta)


@_experiment("Affine", "X:T -> Y:T")
def affine(x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    return x * alpha + beta


@_experiment("Scale", "input:T -> output:T")
@_experiment("ImageScaler", "input:T -> output:T")
def scale_image(x: Tensor, *, scale: float = 1, bias: Sequence[float] = ()) -> Tensor:
    if not bias:
        return x * scale
    check_rank(x, 4)
    return add_bias(x * scale, constant(list(bias), x.dtype))


@_experiment("ScaledTanh", "input:T -> output:T")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh(x * beta) * alpha


@_experiment("ParametricSoftplus", "X:T -> Y:T")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@_experiment("Crop", "input:T -> output:T")
def crop(x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Tensor:
    check_rank(x, 4)
    left, top, right, bottom = per_axis("border", border, 4, 0)
    sizes = per_axis("scale", scale, 2, 0) if scale else (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, size in zip((2, 3), (top, left), sizes, strict=True):
        as_size(x.shape[axis] - start - size, "what lies past the crop")
        x = x.slice(axis, start, size)
    return x
