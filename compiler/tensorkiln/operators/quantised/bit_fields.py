"""Small integers packed into wider ones along the last axis, low bits first."""

from __future__ import annotations

from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT32
from tensorkiln.primitives import Tensor, stack, tabulate


def split_fields(x: Tensor, bits: int, *, count: int | None = None, group: int = 1) -> Tensor:
    """Each element's `count` fields, by default a byte's worth.

    A `group` of elements gives the first field of each, then the second of each, and so on.
    """
    count = count or 8 // bits
    *outer, size = x.shape
    groups = x.reshape((*outer, size // group, group))
    planes = [(groups >> bits * plane) & (1 << bits) - 1 for plane in range(count)]
    return stack(planes, -2).reshape((*outer, size * count))


def read_fields(x: Tensor, bits: int, count: Dim) -> Tensor:
    """The first `count` fields of each row of bytes. Written elementwise, they can stay packed until a kernel reads."""
    shape = (*x.shape[:-1], count)

    def byte(later: int) -> Tensor:
        last = x.shape[-1] - 1
        return x.at(shape, lambda at: (*at[:-1], dims.minimum(at[-1] * bits // 8 + later, last))).cast(INT32)

    if 8 % bits:
        held, places = byte(0) | byte(1) << 8, tabulate(shape, lambda at: at[-1] * bits % 8)
    else:
        held = x.at(shape, lambda at: (*at[:-1], at[-1] // (8 // bits))).cast(INT32)
        places = tabulate(shape, lambda at: at[-1] % (8 // bits) * bits)
    return held >> places.cast(INT32) & (1 << bits) - 1


def join_fields(x: Tensor, bits: int, count: int) -> Tensor:
    """Each run of `count` elements as one number."""
    size = x.shape[-1] // count
    return reduce(Tensor.__or__, (x.slice(-1, place, size, count) << bits * place for place in range(count)))
