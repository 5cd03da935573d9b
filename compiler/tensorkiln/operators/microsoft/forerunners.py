"""Operators that have since entered ONNX, or that it dropped as experiments and ONNX Runtime still runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorkiln.maths.activations import softplus, thresholded_relu
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.convolution import add_bias
from tensorkiln.maths.generators import range_of
from tensorkiln.maths.grids import grid_sample
from tensorkiln.maths.indexing import gather_slices
from tensorkiln.maths.selection.sorting import unique
from tensorkiln.operators.generators import triangle
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.movement import slice_
from tensorkiln.operators.normalisation import layer_normalisation, mean_variance_normalisation
from tensorkiln.operators.padding import pad
from tensorkiln.operators.registry import Node
from tensorkiln.operators.shapes import identity, unsqueeze
from tensorkiln.operators.windows import per_axis
from tensorkiln.primitives import Tensor, as_size, constant, tanh

_experiment = partial(contributed, domain="")

contributed("ExpandDims", "X:Data axis:int32 -> Y:Data")(unsqueeze)
contributed("GatherND", "data:Data indices:Index -> output:Data")(gather_slices)
contributed("GridSample", "X:T Grid:T -> Y:T", like=("GridSample", 16))(grid_sample)
contributed("Trilu", "X:Data k?:int64 -> Y:Data", like=("Trilu", 14))(triangle)
_experiment("DynamicSlice", "data:Data starts:Index ends:Index axes?:Index -> output:Data")(slice_)
_experiment("MemcpyFromHost", "X:Value -> Y:Value", widens=False)(identity)
_experiment("MemcpyToHost", "X:Value -> Y:Value", widens=False)(identity)
_experiment("ThresholdedRelu", "X:T -> Y:T", like=("ThresholdedRelu", 10), decides=True)(thresholded_relu)
contributed("Pad", "data:T pads:int64 value?:T -> output:T", like=("Pad", 11), widens=False)(pad)
contributed("SampleOp", "X:Data -> Y:Data", widens=False)(identity)


@_experiment(
    "LayerNormalization", "X:T Scale:V B?:V -> Y:V Mean?:float InvStdDev?:float", like=("LayerNormalization", 17)
)
def early_layer_normalisation(x: Tensor, scale: Tensor, *bias: Tensor, node: Node, **options: Any) -> list[Tensor]:
    return layer_normalisation(x.cast(scale.dtype), scale, *bias, node=node, **options)


@_experiment("MeanVarianceNormalization", "input:T -> output:T")
def early_mean_variance_normalisation(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    check_rank(x, 4)
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    return mean_variance_normalisation(x, axes=axes) if normalize_variance else x - x.mean(axes, keepdims=True)


@contributed("Unique", "x:Data -> y:Data idx:int64 counts:int64", widens=False)
def unique_in_order(x: Tensor) -> list[Tensor]:
    check_rank(x, 1)
    values, _, places, counts = unique(x, sorted=0)
    return [values, places, counts]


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
