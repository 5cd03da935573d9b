"""How far a trial's outputs lie from those in f32."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.ir.attributes import Array

Outputs = Sequence[Any]
MASKED, MASK_TOLERANCE = 1e8, 1e-5


def is_masked(actual: Array, expected: Array) -> Array:
    """A mask is no measure of the other scores. No product makes it, so a huge value that has moved is none."""
    is_huge = ~(np.abs(expected) < MASKED)
    return is_huge & np.isclose(actual, expected, rtol=MASK_TOLERANCE, equal_nan=True) if is_huge.any() else is_huge


def squared_errors(pairs: Iterable[tuple[Outputs, Outputs]]) -> Array:
    """For each output, the square of its relative L2 error over all these pairs of a result and the right one.

    A difference in anything that cannot be subtracted, such as a shape, a string or an infinity, is an endless error.
    """
    sums = np.sum([list(map(_squares, actual, expected)) for actual, expected in pairs], 0).reshape(-1, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(sums[:, 0] == 0, 0, sums[:, 0] / sums[:, 1])


def _squares(actual: Any, expected: Any) -> tuple[float, float]:
    ones, others = list(_arrays(actual)), list(_arrays(expected))
    if [each.shape for each in ones] != [each.shape for each in others]:
        return np.inf, 0
    off = size = 0.0
    for one, other in zip(ones, others, strict=True):
        if other.dtype.kind in "OUS":
            off += 0 if np.array_equal(one, other) else np.inf
            continue
        one, other = (
            each.astype(np.complex128 if each.dtype.kind == "c" else np.float64).ravel() for each in (one, other)
        )
        counts = ~is_masked(one, other)
        one, other = one[counts], other[counts]
        if not np.isfinite([one, other]).all():
            return np.inf, 0
        off, size = off + np.square(np.abs(one - other)).sum(), size + np.square(np.abs(other)).sum()
    return off, size


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Mapping):
        yield np.array(list(value.values()))
    elif isinstance(value, list):
        yield from (array for item in value for array in _arrays(item))
    elif value is not None:
        yield np.asarray(value)
