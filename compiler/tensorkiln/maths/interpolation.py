"""Reads tensors between their elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, F64, INT64, DType
from tensorkiln.primitives import Tensor, arange, floor, maximum, tk, where
from tensorkiln.primitives.tensor import emit

# The coefficient of the cubic filter in PyTorch and OpenCV.
USUAL_CUBIC = -0.75
# So many are read as vectors, from a copy in which they lie together. That pays if one pixel in a few is read.
_MANY_CHANNELS, _WORTH_TRANSPOSING = 8, 4


@dataclass(frozen=True)
class Taps:
    """The elements along one axis that make up each value, and their shares. Both are floats, with taps on axis -2."""

    positions: Tensor
    weights: Tensor


def working_type(dtype: DType) -> DType:
    """The float type in which values of `dtype` are blended."""
    if not (dtype.is_float or dtype.is_integer):
        raise UnsupportedError("unsupported-type", f"values of {dtype} cannot be interpolated: use the mode 'nearest'")
    return F32 if dtype is F32 or dtype.bits <= 16 else F64


def tent(distance: Tensor) -> Tensor:
    return maximum(1 - abs(distance), 0)


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic convolution filter."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return where(x <= 1, near, where(x < 2, far, 0))


def neighbours(position: Tensor, reach: dims.Dim) -> Tensor:
    """The `reach` whole numbers on each side of each position, along axis -2."""
    return floor(position) + (arange(2 * reach, rank=2) + (1 - reach)).cast(position.dtype)


def linear_taps(position: Tensor) -> Taps:
    near = neighbours(position, 1)
    return Taps(near, tent(near - position))


def cubic_taps(position: Tensor) -> Taps:
    near = neighbours(position, 2)
    return Taps(near, cubic(near - position, USUAL_CUBIC))


def sample(x: Tensor, axes: Sequence[Taps]) -> Tensor:
    """From (batch, channels, *space) and taps of (batch, tap, point), the tensor (batch, channels, point)."""
    offsets = locate([taps.positions for taps in axes], x.shape[2:])
    weights = reduce(Tensor.__mul__, _crossed([taps.weights for taps in axes]))
    terms = fetch(x, offsets, x.like(0)) * weights.reshape(offsets.shape).unsqueeze(1)
    return terms.sum(2)


def _crossed(tables: Sequence[Tensor]) -> list[Tensor]:
    """Tables of (batch, tap, point), each with its taps on an axis of its own."""
    after = len(tables) - 1
    return [
        table.reshape((table.shape[0], *(1,) * axis, table.shape[1], *(1,) * (after - axis), table.shape[2]))
        for axis, table in enumerate(tables)
    ]


def locate(positions: Sequence[Tensor], space: dims.Shape) -> Tensor:
    """The flat offset of each combination of taps, as (batch, combination, point). It is negative outside the image."""
    parts = [
        where(
            (position >= 0) & (position < size), position.cast(INT64) * dims.product(space[axis + 1 :]), -dims.MAX_SIZE
        )
        for axis, (position, size) in enumerate(zip(positions, space, strict=True))
    ]
    offsets = reduce(Tensor.__add__, _crossed(parts))
    return offsets.reshape((offsets.shape[0], dims.product(offsets.shape[1:-1]), offsets.shape[-1]))


def fetch(x: Tensor, offsets: Tensor, outside: Tensor) -> Tensor:
    """The elements at what `locate` gave, as (batch, channels, combination, point)."""
    planes, offsets = x.reshape((*x.shape[:2], dims.product(x.shape[2:]))), offsets.unsqueeze(1)
    (batch, channels, pixels), places = planes.shape, offsets.shape[2:]
    if dims.less(channels, _MANY_CHANNELS) == 1 or dims.less(dims.product(places), pixels // _WORTH_TRANSPOSING) == 1:
        found = planes.at((batch, channels, *places), lambda index: (*index[:2], offsets))
    else:
        rows, across = emit(tk.Copy, [planes.move_axis(1, -1)]), offsets.move_axis(1, -1)
        found = rows.at((batch, *places, channels), lambda index: (index[0], across, index[-1])).move_axis(-1, 1)
    return where(offsets >= 0, found, outside)
