"""Grids of positions from -1 to 1, and images read at them, as in a spatial transformer."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.maths.checks import check_choice, check_rank
from tensorkiln.maths.interpolation import Taps, cubic_taps, fetch, linear_taps, locate, sample, working_type
from tensorkiln.maths.padding import reflect
from tensorkiln.maths.working_types import widen, zero_of
from tensorkiln.primitives import Tensor, arange, clip, where

_TAPS = {"linear": linear_taps, "bilinear": linear_taps, "cubic": cubic_taps, "bicubic": cubic_taps}
# Further out than any image, and near enough for floats to tell its neighbours apart.
_FAR = 2.0**23


def grid_sample(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    """As in PyTorch, the padding applies to each element read. NaN in the grid lies far outside the image."""
    check_choice("mode", mode, ("nearest", *_TAPS))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    check_rank(x, 3, or_more=True)
    check_rank(grid, x.rank, "the grid")
    batch, space, places = x.shape[0], x.shape[2:], grid.shape[1:-1]
    points = widen(grid).conform((batch, *places, len(space)), "the grid")
    points = points.reshape((batch, 1, dims.product(places), len(space)))
    positions = [
        _in_pixels(points.pick(-1, len(space) - 1 - axis), size, align_corners) for axis, size in enumerate(space)
    ]

    def padded(position: Tensor, size: Dim) -> Tensor:
        if padding_mode == "reflection":
            return reflect(position, size, repeats_edge=not align_corners)
        return clip(position, 0, size - 1) if padding_mode == "border" else position

    if mode == "nearest":
        nearest = [padded(position.apply("round"), size) for position, size in zip(positions, space, strict=True)]
        y = fetch(x, locate(nearest, space), zero_of(x.dtype))
    else:
        dtype = working_type(x.dtype)
        axes = [
            Taps(padded(taps.positions, size), taps.weights.cast(dtype))
            for taps, size in zip(map(_TAPS[mode], positions), space, strict=True)
        ]
        y = sample(x.cast(dtype), axes).cast(x.dtype)
    return y.reshape((*x.shape[:2], *places))


def _in_pixels(coordinate: Tensor, size: Dim, align_corners: int) -> Tensor:
    position = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    far = position.like(size) + _FAR
    return where(position >= -far, clip(position, -far, far), -far)


def affine_grid(theta: Tensor, batch: Dim, space: Sequence[Dim], *, align_corners: bool) -> Tensor:
    """The grid (batch, *space, coordinate). With `align_corners`, an axis of size 1 lies at -1."""
    rank = len(space)
    theta = theta.conform((batch, rank, rank + 1), "theta")
    theta = theta.reshape((batch, *(1,) * rank, rank, rank + 1))
    grid = theta.pick(-1, rank)
    for axis, length in enumerate(space):
        steps = 2 * arange(length, axis=axis, rank=rank + 1).cast(F64)
        coordinates = (steps / dims.maximum(length - 1, 1) if align_corners else (steps + 1) / length) - 1
        grid += theta.pick(-1, rank - 1 - axis) * coordinates.cast(theta.dtype)
    return grid
