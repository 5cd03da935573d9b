"""Reads a tensor at given positions along its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT64
from tensorkiln.maths.casts import round_into
from tensorkiln.maths.interpolation import Taps, neighbours, working_type
from tensorkiln.maths.resize import thumbnails
from tensorkiln.maths.resize.axes import EXACT_IN_F32, Axis, Transformation, asymmetric, coarsened, half_pixel
from tensorkiln.maths.working_types import whole_part, zero_of
from tensorkiln.primitives import Tensor, as_size, branch, constant, floor, minimum, replace_at, take, where

# With more taps than this they are summed by a loop.
_MAX_UNROLLED = 4
# A position this near to a half is a tie, as in ONNX Runtime.
_TIE = 1e-6

Rounding = Callable[[Tensor, Axis], Tensor]


def round_down(position: Tensor, _: Axis) -> Tensor:
    return floor(position)


def round_up(position: Tensor, _: Axis) -> Tensor:
    return position.apply("ceil")


def round_ties_down(position: Tensor, _: Axis) -> Tensor:
    return (position - (0.5 + _TIE)).apply("ceil")


def round_ties_up(position: Tensor, _: Axis) -> Tensor:
    return floor(position + (0.5 + _TIE))


def round_up_if_shrinking(position: Tensor, axis: Axis) -> Tensor:
    return where(axis.scale < 1, position.apply("ceil"), floor(position))


# With a whole scale, these turn position `i` into `i // scale`.
_REPEATING = {
    (asymmetric, round_down),
    (asymmetric, round_up_if_shrinking),
    (half_pixel, round_ties_down),
    (half_pixel, round_ties_up),
}


def pick_nearest(x: Tensor, axes: Sequence[Axis], locate: Transformation, rounding: Rounding) -> Tensor:
    shape, sources, repeats = x.shape, {}, [1] * x.rank
    for axis in axes:
        shape = replace_at(shape, axis.number, axis.new)
        if (count := _repeat_count(axis, locate, rounding)) is None:
            sources[axis.number] = along(_nearest(axis, locate, rounding), axis, x.rank)
        else:
            repeats[axis.number] = count
    return x.at(shape, lambda index: [sources.get(number, at // repeats[number]) for number, at in enumerate(index)])


def _nearest(axis: Axis, locate: Transformation, rounding: Rounding) -> Tensor:
    # A scale is an f32, so a third is not quite one. Rounding each step likewise puts the position back on its tie.
    return rounding(coarsened(locate(replace(axis, is_coarse=True))), axis).cast(INT64)


def _repeat_count(axis: Axis, locate: Transformation, rounding: Rounding) -> int | None:
    """How many times each element is repeated, if that is all that happens. Then no table of indices is needed."""
    scale = axis.scale.array()
    if scale is None or (locate, rounding) not in _REPEATING or not 1 <= scale < EXACT_IN_F32:
        return None
    return int(scale) if scale == int(scale) and axis.new == axis.old * int(scale) else None


def along(vector: Tensor, axis: Axis, rank: int) -> Tensor:
    """A table whose last axis runs over the new positions, shaped to broadcast along `axis`."""
    return vector.reshape((*vector.shape, *(1,) * (rank - 1 - axis.number)))


@dataclass(frozen=True)
class Filter:
    """`weight` is 0 at a distance of `radius` or more."""

    weight: Callable[[Tensor], Tensor]
    radius: int
    antialias: bool = False
    exclude_outside: bool = False

    def taps(self, position: Tensor, axis: Axis) -> Taps:
        stretch = minimum(axis.scale, 1) if self.antialias else position.like(1)
        near = neighbours(position, self._reach(stretch, axis))
        weights = self.weight((near - position) * stretch)
        if self.exclude_outside:
            weights = where((near >= 0) & (near < axis.old), weights, 0)
        if self.antialias or self.exclude_outside:
            total = weights.sum(0, keepdims=True)
            weights /= where(total.equal(0), 1, total)
        return Taps(near, weights)

    def _reach(self, stretch: Tensor, axis: Axis) -> Dim:
        if not self.antialias:
            return self.radius
        # Only a scale that leaves no result at all would reach further than this.
        furthest = 2 * self.radius * (axis.old + 1)
        return as_size(dims.minimum(whole_part((self.radius / stretch).apply("ceil")).dim(), furthest))


def blend(x: Tensor, axes: Sequence[Axis], locate: Transformation, filter: Filter) -> Tensor:
    """One axis at a time, in the order that leaves the least to do."""
    y = x.cast(working_type(x.dtype))
    if not filter.antialias and thumbnails.suits(x, axes, 2 * filter.radius):
        return round_into(thumbnails.shrink(y, axes, [filter.taps(locate(axis), axis) for axis in axes]), x.dtype)
    for axis in sorted(axes, key=_turn):
        shape = replace_at(y.shape, axis.number, axis.new)
        (y,) = branch(axis.is_unchanged, partial(_keep, y, shape), partial(_blend_axis, y, axis, locate, filter))
    return round_into(y, x.dtype)


def _turn(axis: Axis) -> tuple[int, int]:
    """Shrinking comes first. The last axis is the dearest to read, so it has its turn while the tensor is smallest."""
    return (0, axis.number) if dims.less(axis.new, axis.old) == 1 else (1, -axis.number)


def _keep(x: Tensor, shape: dims.Shape) -> list[Tensor]:
    return [x.conform(shape)]


def _blend_axis(x: Tensor, axis: Axis, locate: Transformation, filter: Filter) -> list[Tensor]:
    taps = filter.taps(locate(axis), axis)
    indices, weights = taps.positions.cast(INT64), along(taps.weights.cast(x.dtype), axis, x.rank)
    count = indices.shape[0]
    if not isinstance(count, int) or count > _MAX_UNROLLED:
        return [(take(x, indices, axis.number) * weights).sum(axis.number)]
    shape = replace_at(x.shape, axis.number, axis.new)

    def term(tap: int) -> Tensor:
        source = along(indices.pick(0, tap), axis, x.rank)
        return x.at(shape, lambda index: replace_at(index, axis.number, source)) * weights.pick(0, tap)

    return [reduce(Tensor.__add__, map(term, range(count)))]


def fill_outside(y: Tensor, axes: Sequence[Axis], locate: Transformation, value: float) -> Tensor:
    """The resized `y`, with `value` wherever it was read from beyond the ends of an old axis."""
    is_number = y.dtype.is_float or y.dtype.is_integer
    for axis in axes:
        position = along(locate(axis), axis, y.rank)
        is_outside = (position < 0) | (position > axis.old - 1)
        y = where(is_outside, round_into(constant(value, F64), y.dtype) if is_number else zero_of(y.dtype), y)
    return y
