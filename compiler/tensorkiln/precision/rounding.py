"""Rounds a matrix of weights to integers, with a scale for each column."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.precision.exact_sums import BATCH, cholesky, shortened

# So many weights of a column share a step in int4.
BLOCK = 32
_LEAST_CODE, _MOST_CODE = -8, 7
# Of the mean of a covariance's diagonal. It keeps the rounding from fitting what a few samples happened to hold.
_DAMPING = 0.05
# Of `top`: no weight is further from its code, even at the other end of the range.
_MOST_ERROR = 4
# So many columns are rounded together, which bounds the memory.
_COLUMNS = 4096


@dataclass(frozen=True)
class Rounded:
    """The weights are about `values * scales`. In four bits, each block of a column is also times its `steps`."""

    values: Array
    scales: Array
    steps: Array | None = None

    def in_scales(self) -> Array:
        """The weights over their columns' scales."""
        return self.values if self.steps is None else self.values * np.repeat(self.steps.astype(np.float32), BLOCK, 0)


def round_weights(weights: Array, top: int, *, in_nibbles: bool = False, covariances: Sequence[Array] = ()) -> Rounded:
    """To whole numbers from `-top` to `top`, each the nearest.

    With the `covariances` of successive stretches of the depth, each row's error is made up for by the rows after it.
    """
    scales = np.maximum(np.maximum(weights.max(0), -weights.min(0)) / top, np.finfo(np.float32).tiny)
    # A column with an infinity or a NaN has such a scale, and so no finite result.
    with np.errstate(invalid="ignore"):
        wanted = np.divide(weights, scales, order="C")
    wanted[:, ~np.isfinite(scales)] = 0
    steps = _steps(wanted) if in_nibbles else None
    values, first = np.empty(weights.shape, np.int8), 0

    def steps_at(start: int, stop: int, columns: slice) -> Array | None:
        return None if steps is None else steps[np.arange(start, stop) // BLOCK, columns]

    for spread in map(_spreading, covariances):
        stop = first + len(spread)
        for columns in (slice(at, at + _COLUMNS) for at in range(0, weights.shape[1], _COLUMNS)):
            part = slice(first, stop), columns
            values[part] = _made_up_for(wanted[part], steps_at(first, stop, columns), top, spread)
        first = stop
    values[first:] = _nearest(wanted[first:], steps_at(first, len(wanted), slice(None)), top)
    return Rounded(values, scales, None if steps is None else steps.astype(np.float16))


def _nearest(wanted: Array, steps: Array | None, top: int) -> Array:
    """The codes: of four bits where each weight has its step, and otherwise up to `top`."""
    least, most = (-top, top) if steps is None else (_LEAST_CODE, _MOST_CODE)
    codes: Array = np.rint(wanted if steps is None else wanted / steps)
    np.clip(codes, least, most, out=codes)
    return codes


def _made_up_for(wanted: Array, steps: Array | None, top: int, spread: Array) -> Array:
    """Each row's codes are the nearest to it once it has taken on its share of the errors before it."""
    codes, errors = np.empty(wanted.shape, np.int8), np.empty(wanted.shape)
    most_norm = _MOST_ERROR * top * math.sqrt(len(wanted))
    for start in range(0, len(wanted), BATCH):
        stop = min(start + BATCH, len(wanted))
        batch = wanted[start:stop] + spread[:start, start:stop].T @ errors[:start]
        for row in range(start, stop):
            target = batch[row - start] + spread[start:row, row] @ errors[start:row]
            step = None if steps is None else steps[row]
            codes[row] = whole = _nearest(target, step, top)
            errors[row] = shortened(wanted[row] - (whole if step is None else whole * step), most_norm)
    return codes


def _steps(wanted: Array) -> Array:
    """A block's largest weight takes the code that has no twin of the other sign. The step is then fitted to all."""
    blocks = wanted.reshape(-1, BLOCK, wanted.shape[1])
    least, most = blocks.min(1), blocks.max(1)
    steps = _as_half(np.where(most > -least, most, least) / _LEAST_CODE)
    codes = np.clip(np.rint(blocks / steps[:, None]), _LEAST_CODE, _MOST_CODE)
    along, squares = (np.einsum("bkc,bkc->bc", codes, other) for other in (blocks, codes))
    return _as_half(along / np.maximum(squares, 1))


def _as_half(steps: Array) -> Array:
    halves = steps.astype(np.float16)
    return np.where(halves == 0, 1, halves).astype(np.float32)


def _spreading(covariance: Array) -> Array:
    """Row i says how much of that row's error each later one takes on (Chee et al., QuIP, 2023, after GPTQ)."""
    damped = covariance.astype(np.float64)
    damped[np.diag_indices_from(damped)] += _DAMPING * max(damped.diagonal().mean(), np.finfo(np.float32).tiny)
    factor = cholesky(damped[::-1, ::-1])[::-1, ::-1].T
    return shortened(np.ascontiguousarray(factor / factor.diagonal()))
