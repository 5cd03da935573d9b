"""Resize and Upsample, in all their versions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, F64
from tensorkiln.operators.arguments import check_choice, declared_shape, is_given, read_axes, vector_of, zero_of
from tensorkiln.operators.interpolation import cubic, tent
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.resize.axes import (
    TRANSFORMATIONS,
    Axis,
    align_unrounded_corners,
    axes_by_scales,
    axes_by_sizes,
)
from tensorkiln.operators.resize.resampling import (
    ROUNDINGS,
    Filter,
    along,
    blend,
    narrow,
    pick_nearest,
    round_as_opset_10,
)
from tensorkiln.primitives import Tensor, constant, require, where


@operator("Upsample", since=7, widens=False)
def upsample_by_attribute(x: Tensor, *, mode: str, scales: Sequence[float]) -> Tensor:
    return upsample(x, constant(list(scales), F32), mode=mode)


@operator("Upsample", since=9, widens=False)
@operator("Resize", since=10, widens=False)
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    """Positions are `asymmetric`. As in ONNX Runtime, `nearest` rounds down when enlarging and up when shrinking."""
    check_choice("mode", mode, ("nearest", "linear", "bilinear"))
    axes = _changing(axes_by_scales(x, range(x.rank), vector_of(scales, x.rank, "scales")))
    if mode == "nearest":
        return pick_nearest(x, axes, TRANSFORMATIONS["asymmetric"], round_as_opset_10)
    return blend(x, axes, TRANSFORMATIONS["asymmetric"], Filter(tent, 1, antialias=False, exclude_outside=False))


@operator("Resize", since=11, widens=False)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
) -> Tensor:
    """Any axis may be resized. A size is the f32 product with its scale, rounded down; `roi` does not enter it.

    Interpolated integers are rounded to nearest even, and saturate. In MLIR text, `align_corners` with `scales`
    divides by the size before rounding, as ONNX did when torch-mlir's form and its tests were made.
    """
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("nearest_mode", nearest_mode, ROUNDINGS)
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, TRANSFORMATIONS)
    read_axes(axes, x.rank)
    numbers = [x.axis(axis) for axis in axes or range(x.rank)]
    locate = TRANSFORMATIONS[coordinate_transformation_mode]
    if is_given(sizes) and not is_given(scales):
        planned = axes_by_sizes(x, numbers, vector_of(sizes, len(numbers), "sizes"), keep_aspect_ratio_policy)
    elif is_given(scales) and not is_given(sizes):
        planned = axes_by_scales(x, numbers, vector_of(scales, len(numbers), "scales"))
        locate = (
            align_unrounded_corners if node.is_mlir and coordinate_transformation_mode == "align_corners" else locate
        )
    else:
        raise InvalidError("wrong-count", "exactly one of scales and sizes must be given")
    _blame_impossible_size(planned, node)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    planned = _changing(_cropped(planned, roi) if crops else planned)

    if mode == "nearest":
        y = pick_nearest(x, planned, locate, ROUNDINGS[nearest_mode])
    else:
        weight, radius = (tent, 1) if mode == "linear" else (partial(cubic, a=cubic_coeff_a), 2)
        y = blend(x, planned, locate, Filter(weight, radius, bool(antialias), bool(exclude_outside)))
    for axis in planned if crops else ():
        position = along(locate(axis), axis, x.rank)
        y = where((position < 0) | (position > axis.old - 1), _extrapolation(extrapolation_value, x), y)
    return y


def _changing(axes: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.is_unchanged != 1]


def _cropped(axes: Sequence[Axis], roi: Tensor | None) -> list[Axis]:
    whole = constant([0] * len(axes) + [1] * len(axes), F64)
    region = vector_of(roi, 2 * len(axes), "roi").cast(F64) if is_given(roi) else whole
    ends = [(region.pick(0, at), region.pick(0, len(axes) + at)) for at in range(len(axes))]
    return [
        replace(axis, crop=(start, end), is_unchanged=axis.is_unchanged * (start.equal(0) & end.equal(1)).dim())
        for axis, (start, end) in zip(axes, ends, strict=True)
    ]


def _extrapolation(value: float, x: Tensor) -> Tensor:
    return narrow(constant(value, F64), x.dtype) if x.dtype.is_float or x.dtype.is_integer else zero_of(x.dtype)


def _blame_impossible_size(axes: Sequence[Axis], node: Node) -> None:
    """A result too large to exist is never compared with its declaration, which says best what is wrong with it."""
    declared = declared_shape(node) or ()
    if dims.bounds(dims.product(axis.new for axis in axes))[0] < dims.MAX_SIZE // 2**8:
        return
    for axis in (axis for axis in axes if axis.number < len(declared)):
        if isinstance(stated := declared[axis.number], int):
            message = (
                f"axis {axis.number} is resized to ",
                axis.new,
                f", but the result is declared with {stated} there",
            )
            require(dims.equal(axis.new, stated), *message, help="correct the sizes, or the declared shape")
