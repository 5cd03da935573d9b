"""Resize and Upsample, in all their versions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, F64
from tensorkiln.maths.axes import read_axes
from tensorkiln.maths.checks import check_choice, requested_shape, vector_of
from tensorkiln.maths.interpolation import cubic, tent
from tensorkiln.maths.resize import axes as positions
from tensorkiln.maths.resize import resampling
from tensorkiln.maths.resize.axes import (
    Axis,
    axes_by_scales,
    axes_by_sizes,
    axes_in_proportion,
    changing,
    copying_if_sizes_stay,
    cropped,
)
from tensorkiln.maths.resize.resampling import Filter, blend, fill_outside, pick_nearest
from tensorkiln.operators.arguments import declared_shape, is_given
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, constant, require

_TRANSFORMATIONS = {
    "half_pixel": positions.half_pixel,
    "half_pixel_symmetric": positions.half_pixel_symmetric,
    "pytorch_half_pixel": positions.half_pixel_or_first,
    "align_corners": positions.align_corners,
    "asymmetric": positions.asymmetric,
    "tf_half_pixel_for_nn": positions.from_centres,
    "tf_crop_and_resize": positions.across_crop,
}
_ROUNDINGS = {
    "round_prefer_floor": resampling.round_ties_down,
    "round_prefer_ceil": resampling.round_ties_up,
    "floor": resampling.round_down,
    "ceil": resampling.round_up,
}


@operator("Upsample", since=7, widens=False)
def upsample_by_attribute(x: Tensor, *, mode: str, scales: Sequence[float]) -> Tensor:
    return upsample(x, constant(list(scales), F32), mode=mode)


@operator("Upsample", since=9, widens=False)
@operator("Resize", since=10, widens=False)
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    """Positions are `asymmetric`. As in ONNX Runtime, `nearest` rounds down when enlarging and up when shrinking."""
    check_choice("mode", mode, ("nearest", "linear", "bilinear"))
    axes = changing(copying_if_sizes_stay(axes_by_scales(x, range(x.rank), vector_of(scales, x.rank, "scales"))))
    if mode == "nearest":
        return pick_nearest(x, axes, positions.asymmetric, resampling.round_up_if_shrinking)
    return blend(x, axes, positions.asymmetric, Filter(tent, 1))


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
    unrounded_corners: bool = False,
    node: Node,
) -> Tensor:
    """Any axis may be resized. A size is the f32 product with its scale, rounded down; `roi` does not enter it.

    Scales that change no size copy the input. With `sizes`, `nearest` settles ties exactly, where ONNX Runtime's
    f32 can take the neighbour.
    Interpolated integers are rounded to nearest even, and saturate. With `tk.unrounded_corners`, as in MLIR text,
    `align_corners` with `scales` divides by the size before rounding, as ONNX did when torch-mlir's form and its tests
    were made.
    """
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMATIONS)
    read_axes(axes, x.rank)
    numbers = [x.axis(axis) for axis in axes or range(x.rank)]
    locate = _TRANSFORMATIONS[coordinate_transformation_mode]
    if is_given(sizes) and not is_given(scales):
        planned = _by_sizes(x, numbers, vector_of(sizes, len(numbers), "sizes"), keep_aspect_ratio_policy)
    elif is_given(scales) and not is_given(sizes):
        planned = axes_by_scales(x, numbers, vector_of(scales, len(numbers), "scales"))
        planned = planned if locate is positions.across_crop else copying_if_sizes_stay(planned)
        if unrounded_corners and locate is positions.align_corners:
            locate = positions.align_unrounded_corners
    else:
        raise InvalidError("wrong-count", "exactly one of scales and sizes must be given")
    _blame_impossible_size(planned, node)
    crops = locate is positions.across_crop
    planned = changing(cropped(planned, _region(roi, len(planned))) if crops else planned)
    if mode == "nearest":
        y = pick_nearest(x, planned, locate, _ROUNDINGS[nearest_mode])
    else:
        weight, radius = (tent, 1) if mode == "linear" else (partial(cubic, a=cubic_coeff_a), 2)
        y = blend(x, planned, locate, Filter(weight, radius, bool(antialias), bool(exclude_outside)))
    return fill_outside(y, planned, locate, extrapolation_value) if crops else y


def _by_sizes(x: Tensor, numbers: Sequence[int], sizes: Tensor, policy: str) -> list[Axis]:
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    shape = requested_shape(sizes.dims())
    if policy == "stretch":
        return axes_by_sizes(x, numbers, shape)
    return axes_in_proportion(x, numbers, shape, covers=policy == "not_smaller")


def _region(roi: Tensor | None, count: int) -> Tensor:
    whole = constant([0] * count + [1] * count, F64)
    return vector_of(roi, 2 * count, "roi").cast(F64) if is_given(roi) else whole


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
