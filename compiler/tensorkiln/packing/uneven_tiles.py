"""Finds, at run time, the tiles of an image that Winograd's form would get wrong.

That form mixes all of a tile's pixels, so each output takes on the rounding of the largest. A NaN or an infinity would
spread over the tile, a marker such as -9999 would drown its neighbours, and a blank region would not stay blank.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.primitives import Tensor, arange, maximum, where

# What one window of a tile may weigh, as a multiple of another.
_MAX_RATIO = 32
# No channel's weights count for less, and no window may weigh more. The transforms then stay far from overflow.
_LIGHTEST, _HEAVIEST = 1e-12, 1e20


def uneven_tiles(padded: Tensor, weights: Tensor, counts: Sequence[Dim], side: int, ends: Sequence[Dim]) -> Tensor:
    """A flag for each of the `counts` tiles of each image. A window from `ends` on is all padding, and unused."""
    # A transformed weight is less than four times its filter's largest, so where that overflows this does.
    importance = maximum(abs(weights).max((0, 1, 3)) * 4, _LIGHTEST)
    sizes = (abs(padded) * importance).apply("loose").sum(-1)
    shape = (padded.shape[0], *counts, side, side)

    def tap(down: int, across: int) -> Tensor:
        return sizes.at(shape, lambda at: (at[0], at[1] * side + at[3] + down, at[2] * side + at[4] + across))

    windows = real = reduce(Tensor.__add__, (tap(down, across) for down in range(3) for across in range(3)))
    for axis, (count, end) in enumerate(zip(counts, ends, strict=True), 1):
        if dims.at_most(count * side, end) != 1:
            starts = arange(count, axis=axis, rank=5) * side + arange(side, axis=axis + 2, rank=5)
            real = where(starts < end, real, math.inf)
    heaviest, lightest = windows.max((3, 4), keepdims=True), real.min((3, 4), keepdims=True)
    is_even = (heaviest <= lightest * _MAX_RATIO) & (heaviest < _HEAVIEST)
    return (~is_even).reshape(shape[:3])
