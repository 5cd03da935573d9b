"""Small integers packed into wider ones along the last axis, low bits first."""

from __future__ import annotations

from functools import reduce

from tensorkiln.primitives import Tensor, stack


def split_fields(x: Tensor, bits: int, *, count: int | None = None, group: int = 1) -> Tensor:
    """Each element's `count` fields, by default a byte's worth.

    A `group` of elements gives the first field of each, then the second of each, and so on.
    """
    count = count or 8 // bits
    *outer, size = x.shape
    groups = x.reshape((*outer, size // group, group))
    planes = [(groups >> bits * plane) & (1 << bits) - 1 for plane in range(count)]
    return stack(planes, -2).reshape((*outer, size * count))


def join_fields(x: Tensor, bits: int, count: int) -> Tensor:
    """Each run of `count` elements as one number."""
    size = x.shape[-1] // count
    return reduce(Tensor.__or__, (x.slice(-1, place, size, count) << bits * place for place in range(count)))
