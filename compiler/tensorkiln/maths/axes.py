"""Lists of axes, which may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.primitives import require


def read_axes(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """Axes counted from the front, required to be in range and distinct."""
    for axis in axes:
        in_range = dims.at_most(-rank, axis) * dims.less(axis, rank)
        require(in_range, "axis ", axis, f" is out of range for a tensor of rank {rank}", code="axis-out-of-range")
    counted = [axis % rank for axis in axes]
    for one, other in combinations(counted, 2):
        require(1 - dims.equal(one, other), "the axes ", axes, " name one axis twice", code="axis-out-of-range")
    return counted


def look_up(key: Dim, keys: Sequence[Dim], values: Sequence[Dim], default: Dim = 0) -> Dim:
    for candidate, value in zip(keys, values, strict=True):
        default = dims.choose(dims.equal(key, candidate), value, default)
    return default


def by_axis(axes: Sequence[Dim], values: Sequence[Dim], defaults: Sequence[Dim]) -> list[Dim]:
    """A value for every axis, from values for some."""
    return [look_up(axis, axes, values, default) for axis, default in enumerate(defaults)]
