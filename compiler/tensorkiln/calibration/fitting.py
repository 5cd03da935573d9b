"""Prepares products for bytes, from what their rows held.

A channel that is large in the rows is made smaller there and larger in the weights, as far as an estimate of both
errors says. The weights are rounded so as to cut the error of the result, whose mean the bias then puts right.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.calibration.observed import Observed
from tensorkiln.ir.attributes import Array
from tensorkiln.precision.prepared import Prepared
from tensorkiln.precision.rounding import round_weights

# For rows, the powers of a channel's size and of its weights' size that make its gain.
_POWERS = ((0, 0), (0, 0.5), (0.25, 0.25), (0.25, 0.75), (0.5, 0.5), (0.75, 0.25))
# For an image, how much of each channel's size is moved, and what share of the range is kept.
_MOVED, _KEPT = (0, 0.25, 0.5, 0.75), (1, 0.8, 0.6, 0.45)
# No channel counts as smaller than this share of the median. One that the data left idle may yet wake.
_LEAST_SHARE = 0.25
# One that is under this share of the largest is dead, and has no say in the median.
_DEAD = 1e-6
# What is left of the weights' squared error after rounding with care.
_AFTER_ROUNDING = 0.5
# Over the most that a channel held, where it has a range of its own.
_HEADROOM = 1.25
_COLUMNS_JUDGED = 256
# Rows whose least is no further below zero than this share of their greatest come from an activation function.
_ONE_SIDED = 0.1


@dataclass(frozen=True)
class Scaling:
    """For each channel of the rows. With a `zero` they are then in fixed steps."""

    gains: Array
    centre: Array | None = None
    zero: int | None = None


def _floored(sizes: Array) -> Array:
    living = sizes[sizes > _DEAD * sizes.max()]
    floored: Array = np.maximum(sizes, _LEAST_SHARE * (np.median(living) if living.size else 1))
    return floored


def _power(sizes: Array, exponent: float) -> Array:
    """In quarters, by square roots: NumPy's powers differ from one CPU to another."""
    return math.prod([np.sqrt(np.sqrt(sizes))] * round(4 * exponent), start=np.ones_like(sizes))


def _by_channel(weights: Sequence[Array]) -> list[Array]:
    """Each as (taps, channels, some columns)."""
    return [each.reshape(-1, *each.shape[-2:])[..., :: each.shape[-1] // _COLUMNS_JUDGED + 1] for each in weights]


def _times(row: Array, matrix: Array) -> Array:
    """Without a BLAS, whose order of summing varies."""
    product: Array = (row[:, None] * matrix).sum(0)
    return product


def _weights_error(weights: Sequence[Array], gains: Array, variances: Array, top: int) -> float:
    steps = sum(len(each) * ((np.abs(each / gains[:, None]).max((0, 1)) / top) ** 2).sum() for each in weights)
    return float(_AFTER_ROUNDING * steps / 12 * (variances * gains**2).sum())


def scale_rows(observed: Observed, weights: Sequence[Array], tops: tuple[int, int]) -> Scaling:
    """For rows that each get their own step in a run, and that all these matrices multiply."""
    if -np.min(observed.lows) < _ONE_SIDED * np.max(observed.highs):
        # An activation function gives mostly zeros, and which channels it wakes depends on the input.
        return Scaling(np.ones_like(observed.mean))
    rows, judged = np.concatenate(observed.kept) - observed.mean, _by_channel(weights)
    energies, variances = sum((each**2).sum((0, 2)) for each in judged), rows.var(0)
    sizes, strengths = _floored(np.sqrt(variances)), _floored(np.sqrt(energies))

    def error(gains: Array) -> float:
        steps = np.ptp(rows * gains, axis=1) / tops[0]
        from_rows = float((steps**2).mean() / 12 * (energies / gains**2).sum())
        return from_rows + _weights_error(judged, gains, variances, tops[1])

    candidates = [_power(strengths, back) / _power(sizes, moved) for moved, back in _POWERS]
    return Scaling(min(candidates, key=error).astype(np.float32), observed.mean)


def scale_image(observed: Observed, weights: Sequence[Array], tops: tuple[int, int]) -> Scaling:
    """For an image in fixed steps. Ranges from some of the samples are judged on all, so that none fits too tightly."""
    zero = 0 if np.min(observed.lows) >= 0 else (tops[0] + 1) // 2
    extremes, pixels = np.maximum(observed.highs, np.negative(observed.lows)), np.concatenate(observed.kept)
    if any(each.shape[-2] != pixels.shape[1] for each in weights):
        # Each group of filters has channels of its own.
        return Scaling(np.full(pixels.shape[1], (tops[0] - zero) / _floored(extremes).max(), np.float32), zero=zero)
    judged = _by_channel(weights)
    energies, variances = sum((each**2).sum((0, 2)) for each in judged), pixels.var(0)

    def gains_from(extremes: Array, moved: float, kept: float) -> Array:
        sizes = _floored(extremes.max(0))
        ranges = kept * _power(sizes, moved) * _power(sizes.max(), 1 - moved)
        gains: Array = ((tops[0] - zero) / ranges).astype(np.float32)
        return gains

    def error(option: tuple[float, float]) -> float:
        gains = gains_from(extremes[: (len(extremes) + 1) // 2], *option)
        stored = np.clip(np.rint(pixels * gains), -zero, tops[0] - zero)
        lost = ((stored / gains - pixels) ** 2).mean(0)
        return float((lost * energies).sum()) + _weights_error(judged, gains, variances, tops[1])

    return Scaling(
        gains_from(extremes, *min(((moved, kept) for moved in _MOVED for kept in _KEPT), key=error)), zero=zero
    )


def prepare(weights: Array, observed: Observed, scaling: Scaling, top: int, *, in_nibbles: bool) -> Prepared:
    *window, channels, columns = weights.shape
    gains, zero = scaling.gains, None if scaling.zero is None else np.array(scaling.zero)
    if channels != len(gains):
        rounded = round_weights(weights.reshape(-1, columns) / gains[0], top)
        return Prepared.of(rounded, weights.shape, gains=gains, bias=np.zeros(columns, np.float32), zero=zero)
    matrix = np.moveaxis(weights, -2, 0).reshape(-1, columns)
    spread = np.repeat(gains, len(matrix) // channels)
    covariances = observed.covariances(spread)
    rounded = round_weights(matrix / spread[:, None], top, in_nibbles=in_nibbles, covariances=covariances)
    values = np.ascontiguousarray(np.moveaxis(rounded.values.reshape(channels, *window, columns), 0, -2))
    offset, shifts = (0, None) if scaling.centre is None else (scaling.centre, -scaling.centre * gains)
    bias = (
        _times(observed.mean, matrix) - _times((observed.mean - offset) * spread, rounded.in_scales()) * rounded.scales
    )
    is_scaled = zero is not None or shifts is not None
    return Prepared(values, rounded.scales, rounded.steps, gains if is_scaled else None, shifts, bias, zero)


def prepare_depthwise(weights: Array, observed: Observed, tops: tuple[int, int]) -> Prepared:
    """No sum mixes channels, so each takes all the steps for its own range."""
    top, weight_top = tops
    below, above = np.maximum(-np.min(observed.lows, 0), 0), np.maximum(np.max(observed.highs, 0), 0)
    below, above = (np.minimum(_floored(ends) * _HEADROOM, ends.max()) for ends in (below, above))
    # Padding is the zero, so that is a whole step, and the same for all. It leaves no channel under half of the steps.
    most_below, most_above = (float((ends / (below + above)).max()) for ends in (below, above))
    zero = min(math.ceil(top * most_below / (most_below + most_above)), top - 1)
    gains = (1 / np.maximum(above / (top - zero), below / max(zero, 1))).astype(np.float32)
    matrix = weights.reshape(-1, len(gains))
    rounded = round_weights(matrix / gains, weight_top, covariances=[observed.likeness_of_taps])
    lost = matrix - rounded.values * rounded.scales * gains
    bias = (observed.mean.reshape(len(gains), -1).T * lost).sum(0)
    return Prepared.of(rounded, weights.shape, gains=gains, bias=bias, zero=np.array(zero))
