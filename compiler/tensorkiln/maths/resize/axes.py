"""What resizing does to each axis: its new size, and where in the old one each element lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import F32, F64
from tensorkiln.maths.working_types import whole_part
from tensorkiln.primitives import Tensor, arange, as_size, constant, maximum, minimum, require, where

# A size times a numerator up to this cannot overflow.
_MAX_NUMERATOR = 2**14
# The positions along an axis up to this size are whole numbers in f32.
EXACT_IN_F32 = 2.0**22
# Any other scale changes every size of 2 or more.
_KEEPS_SOME_SIZES = (1, 1.5)


@dataclass(frozen=True)
class Axis:
    """The scale is `numerator / denominator`, in f64. Sizes are kept apart like this so that ties stay exact.

    `is_unchanged` is a condition. `crop` holds the ends of the region of interest. If it `is_coarse`, what is divided
    by the scale is rounded to f32.
    """

    number: int
    old: Dim
    new: Dim
    numerator: Tensor
    denominator: Tensor
    is_unchanged: Dim
    crop: tuple[Tensor, Tensor] | None = None
    is_coarse: bool = False

    @property
    def scale(self) -> Tensor:
        return self.numerator / self.denominator

    def unscale(self, x: Tensor) -> Tensor:
        quotient = x * self.denominator / self.numerator
        return coarsened(quotient) if self.is_coarse else quotient

    def steps(self) -> Tensor:
        return arange(self.new).cast(F64)


# The position on the old axis of each element of the new one.
Transformation = Callable[[Axis], Tensor]


def _real(size: Dim) -> Tensor:
    return constant(size, F64)


def coarsened(position: Tensor) -> Tensor:
    return where(position < EXACT_IN_F32, position.cast(F32).cast(F64), position)


def axes_by_scales(x: Tensor, numbers: Sequence[int], scales: Tensor) -> list[Axis]:
    axes = []
    for at, number in enumerate(numbers):
        old, scale = x.shape[number], scales.pick(0, at).cast(F64)
        is_sound = ((scale > 0) & (scale < math.inf)).dim()
        require(is_sound, f"the scale of axis {number} must be a positive number", code="bad-operand")
        new = as_size(_scaled_size(old, scale), f"the new size of axis {number}")
        axes.append(Axis(number, old, new, scale, _real(1), scale.equal(1).dim()))
    return axes


def copying_if_sizes_stay(axes: Sequence[Axis]) -> list[Axis]:
    """Scales too near 1 to change any size count as 1, as in ONNX Runtime and PyTorch."""
    low, high = _KEEPS_SOME_SIZES
    if any((known := axis.scale.array()) is not None and not low <= known < high for axis in axes):
        return list(axes)
    stay = _real(dims.product(dims.equal(axis.new, axis.old) for axis in axes)) > 0
    return [replace(axis, numerator=where(stay, 1, axis.numerator)) for axis in axes]


def _scaled_size(size: Dim, scale: Tensor) -> Dim:
    known = scale.array()
    if known is not None:
        numerator, denominator = float(known).as_integer_ratio()
        # Such a product is exact in f32 as well, and the size stays a formula.
        if min(numerator, denominator) == 1 and max(numerator, denominator) <= _MAX_NUMERATOR:
            return size * numerator // denominator
    # The product is rounded to f32, as the scale was, so that 0.7 of 10 is 7.
    return whole_part(scale.cast(F32) * _real(size).cast(F32)).dim()


def axes_by_sizes(x: Tensor, numbers: Sequence[int], sizes: Shape) -> list[Axis]:
    return [
        Axis(number, x.shape[number], new, _real(new), _real(x.shape[number]), dims.equal(x.shape[number], new))
        for number, new in zip(numbers, sizes, strict=True)
    ]


def axes_in_proportion(x: Tensor, numbers: Sequence[int], sizes: Shape, *, covers: bool) -> list[Axis]:
    """One scale for all, with which the result just fits within `sizes`, or just `covers` them."""
    olds = [x.shape[number] for number in numbers]
    ratios = (_real(new) / _real(dims.maximum(old, 1)) for old, new in zip(olds, sizes, strict=True))
    scale = reduce(maximum if covers else minimum, ratios)
    return [
        Axis(number, old, as_size(whole_part(scale * _real(old) + 0.5).dim()), scale, _real(1), scale.equal(1).dim())
        for number, old in zip(numbers, olds, strict=True)
    ]


def cropped(axes: Sequence[Axis], region: Tensor) -> list[Axis]:
    """`region` holds all the starts and then all the ends, as fractions of the axes in f64."""
    ends = [(region.pick(0, at), region.pick(0, len(axes) + at)) for at in range(len(axes))]
    return [
        replace(axis, crop=(start, end), is_unchanged=axis.is_unchanged * (start.equal(0) & end.equal(1)).dim())
        for axis, (start, end) in zip(axes, ends, strict=True)
    ]


def changing(axes: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.is_unchanged != 1]


def asymmetric(axis: Axis) -> Tensor:
    return axis.unscale(axis.steps())


def from_centres(axis: Axis) -> Tensor:
    return axis.unscale(axis.steps() + 0.5)


def half_pixel(axis: Axis) -> Tensor:
    return from_centres(axis) - 0.5


def half_pixel_symmetric(axis: Axis) -> Tensor:
    return half_pixel(axis) + (_real(axis.old) - axis.unscale(_real(axis.new))) / 2


def half_pixel_or_first(axis: Axis) -> Tensor:
    return where(_real(axis.new) > 1, half_pixel(axis), 0)


def align_corners(axis: Axis) -> Tensor:
    return axis.steps() * (axis.old - 1) / dims.maximum(axis.new - 1, 1)


def align_unrounded_corners(axis: Axis) -> Tensor:
    """As `align_corners`, by the new size before it is rounded down."""
    last = _real(axis.old) * axis.numerator / axis.denominator - 1
    return where(last > 0, axis.steps() * (axis.old - 1) / last, 0)


def across_crop(axis: Axis) -> Tensor:
    assert axis.crop is not None
    start, end = axis.crop
    fraction = where(_real(axis.new) > 1, axis.steps() / (axis.new - 1), 0.5)
    # Written so that the ends of the region come out exactly, and never count as outside it.
    return where(fraction < 1, start + fraction * (end - start), end) * (axis.old - 1)
