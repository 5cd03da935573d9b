"""The kin of the softmax, which is itself a composite."""

from __future__ import annotations

from tensorkiln.maths.reductions import position_of
from tensorkiln.primitives import Tensor, arange, exp, where


def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    # The peak adds exactly 1 to the sum. Leaving it out keeps the digits of a probability near 1.
    is_peak = shifted.apply("loose").equal(0)
    ties = is_peak.cast(x.dtype).sum(axis, keepdims=True) - 1
    others = where(is_peak, 0, exp(shifted)).sum(axis, keepdims=True)
    return shifted - (others + ties).apply("loose").apply("log1p")


def hardmax(x: Tensor, *, axis: int) -> Tensor:
    positions = arange(x.shape[x.axis(axis)], axis=axis, rank=x.rank)
    return positions.equal(position_of("max", x, axis)).cast(x.dtype)
