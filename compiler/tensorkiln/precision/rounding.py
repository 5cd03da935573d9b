"""Rounds a matrix of weights to integers, with a scale for each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.precision.choice import BLOCK

# A nibble times this is still a byte.
_NIBBLES, _MAX_STEP = 15, 17
# Of the mean of a covariance's diagonal. It keeps the rounding from fitting what a few samples happened to hold.
_DAMPING = 0.05
_BATCH = 32


@dataclass(frozen=True)
class Rounded:
    """The weights are about `values * scales`. In four bits each block of a column is `lows + nibbles * steps`."""

    values: Array
    scales: Array
    lows: Array | None = None
    steps: Array | None = None


def round_weights(weights: Array, top: int, *, in_nibbles: bool = False, covariances: Sequence[Array] = ()) -> Rounded:
    """To whole numbers from `-top` to `top`, each the nearest.

    With the `covariances` of successive stretches of the depth, each row's error is made up for by the rows after it.
    """
    scales = np.maximum(np.maximum(weights.max(0), -weights.min(0)) / top, np.finfo(np.float32).tiny)
    # A column with an infinity or a NaN has such a scale, and so no finite result.
    with np.errstate(invalid="ignore"):
        wanted = np.divide(weights, scales, order="C")
    wanted[:, ~np.isfinite(scales)] = 0
    lows, steps = _blocks(wanted, top) if in_nibbles else (None, None)

    def nearest(rows: Array, first: int) -> Array:
        if lows is None or steps is None:
            return np.clip(np.rint(rows), -top, top)
        low, step = (each[np.arange(first, first + len(rows)) // BLOCK] for each in (lows, steps))
        rounded: Array = low + step * np.clip(np.rint((rows - low) / step), 0, _NIBBLES)
        return rounded

    values, first = np.empty(weights.shape, np.int8), 0
    for covariance in covariances:
        spread, errors = _spreading(covariance), np.empty((len(covariance), weights.shape[1]), np.float32)
        for start in range(0, len(covariance), _BATCH):
            stop = min(start + _BATCH, len(covariance))
            batch = wanted[first + start : first + stop] - spread[:start, start:stop].T @ errors[:start]
            for row in range(start, stop):
                target = batch[row - start] - spread[start:row, row] @ errors[start:row]
                values[first + row] = nearest(target[None], first + row)[0]
                errors[row] = target - values[first + row]
        first += len(covariance)
    values[first:] = nearest(wanted[first:], first)
    return Rounded(values, scales, lows, steps)


def _blocks(wanted: Array, top: int) -> tuple[Array, Array]:
    """Whole lows and steps, so that the kernel turns nibbles into bytes without leaving the integers."""
    blocks = wanted.reshape(-1, BLOCK, wanted.shape[1])
    least, most = blocks.min(1), blocks.max(1)
    steps = np.clip(np.rint((most - least) / _NIBBLES), 1, min(2 * top // _NIBBLES, _MAX_STEP))
    return np.clip(np.rint((least + most - _NIBBLES * steps) / 2), -top, top - _NIBBLES * steps), steps


def _spreading(covariance: Array) -> Array:
    """Row i says how much of that row's error each later one takes on (Frantar et al., GPTQ, 2022)."""
    damped = covariance.astype(np.float64)
    damped[np.diag_indices_from(damped)] += _DAMPING * max(damped.diagonal().mean(), np.finfo(np.float32).tiny)
    # The upper Cholesky factor of the inverse is the inverse of the factor taken from the other corner.
    factor = np.linalg.inv(np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1])
    spread: Array = (factor / factor.diagonal()[:, None]).astype(np.float32)
    return spread
