"""Finds values in a table that is known at compile time, by bisection."""

from __future__ import annotations

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F64, INT64, STRING
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.strings import compare_strings
from tensorkiln.primitives import Tensor, constant, full, kernel, where

NOT_FOUND = -1
_NAN_BITS = 0x7FF8 << 48


def bisect(keys: Buffer, count: int, wanted: Register) -> Register:
    """The position of `wanted` among the first `count` keys, which are sorted and at least one, or `NOT_FOUND`."""
    build = keys.build

    def against(key: Register) -> tuple[Register, Register]:
        """Two integers that are ordered as the key and `wanted` are."""
        return (compare_strings(key, wanted), build.constant(0, INT64)) if keys.dtype is STRING else (key, wanted)

    low, left = build.variable(0, INT64), build.variable(count, INT64)
    with build.repeat_while(lambda: left.value > 1):
        half = left.value >> 1
        key, target = against(keys[low.value + half])
        low.value = low.value + (key <= target).select(half, 0)
        left.value = left.value - half
    key, target = against(keys[low.value])
    return key.equal(target).select(low.value, NOT_FOUND)


def find(x: Tensor, keys: Array) -> Tensor:
    """Where each element is among `keys`, or `NOT_FOUND`. Of equal keys the last counts, and NaN equals NaN."""
    if not keys.size:
        return full(x.shape, NOT_FOUND, INT64)
    listed = keys.ravel().tolist()
    if x.dtype is STRING:
        last = {key: position for position, key in enumerate(listed)}
        ordered = sorted(last, key=lambda key: key.encode(errors="surrogateescape"))
    else:
        if x.dtype.is_float:
            # Adding zero turns -0.0 into 0.0, after which equal numbers have equal bits.
            x = where(x.equal(x), (x.cast(F64) + 0.0).bitcast(INT64), _NAN_BITS)
            listed = (
                np.where(np.isnan(keys), _NAN_BITS, (keys.astype(np.float64) + 0.0).view(np.int64)).ravel().tolist()
            )
        x, last = x.cast(INT64), {key: position for position, key in enumerate(listed)}
        ordered = sorted(last)

    def body(build: Builder, wanted: Buffer, table: Buffer, positions: Buffer, found: Buffer) -> None:
        with build.each(x.count) as at:
            found[at] = positions[bisect(table, len(ordered), wanted[at]) + 1]

    positions = constant(np.array([NOT_FOUND, *(last[key] for key in ordered)]), INT64)
    return kernel(body, [x, constant(np.array(ordered, x.dtype.numpy), x.dtype), positions], [(INT64, x.shape)])[0]
