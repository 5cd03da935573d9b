"""A tolerance worked out for one expected array: plain numbers, which a bundle's self-test applies just as we do."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tensorkiln.accuracy.precision import Precision, coarsest
from tensorkiln.accuracy.spread import Band, find_bands
from tensorkiln.accuracy.tolerances import Tolerance
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import BF16, F16, F32, F64, DType, Kind, dtype_of

# Two units in the last place of a bfloat16, which the ONNX suite allows whatever its tolerance.
_BF16_RTOL = 2**-6
# By the coarsest type on the way: the share of the scale that is allowed, and the share of the value itself, which is a
# few units in its last place. Half types round at every node, where other runtimes compute in f32, or the reverse.
_SHARES = {BF16: (5e-2, _BF16_RTOL), F16: (1e-2, 2**-9), F32: (1e-3, 2**-19), F64: (1e-3, 2**-44)}
_ATOL = 1e-5


@dataclass(frozen=True)
class Figures:
    """The constants of the default measure. Those for rounded activations are in a band's `unit`.

    One tie that rounds the other way changes every later layer, and so ONNX Runtime differs from itself by up to 0.15.
    That is noise, though: on real models it moves the gain by about 0.01, and the mean by 0.03.
    """

    # An element's scale is this many times its distance from the centre, or the spread, but at most the band's reach.
    scale: float = 8.0
    noise: float = 0.2
    gain: float = 0.07
    bias: float = 0.1
    # Gain and bias may be further off by this many standard errors.
    chance: float = 2.0
    # One element may be off by `least_peak`, and `peak_per_mean` times the mean error. Speech encoders reach 1.7.
    least_peak: float = 0.5
    peak_per_mean: float = 50.0
    most_peak: float = 3.0
    # And by this share of its distance from the centre.
    own_share: float = 0.3


FIGURES = Figures()


@dataclass(frozen=True)
class BandLimits(Band):
    """Noise is counted in `unit`s, and its mean may be `bias` of them."""

    unit: float
    bias: float


@dataclass(frozen=True)
class Limits:
    """An element may be off by `atol + rtol * |expected|`, and by what its band allows: `share` of its scale or, if the
    output `is_noisy`, the noise of rounded activations. With `step`, the noise moves no element further than that.
    """

    is_exact: bool = False
    atol: float = 0.0
    rtol: float = 0.0
    cosine: float | None = None
    bands: tuple[BandLimits, ...] = ()
    share: float = 0.0
    is_noisy: bool = False
    step: float = 0.0


@dataclass(frozen=True)
class Judgement:
    """`relative` is the error's root mean square over the spread, in the worst band. `fault` is one of a whole band."""

    allowed: Array
    relative: float | None = None
    fault: str = ""


def as_numbers(array: Array) -> Array:
    """Flat and in f64, with a complex number as its two parts."""
    is_complex = dtype_of(array.dtype).kind is Kind.COMPLEX
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128).ravel().view(np.float64) if is_complex else array.astype(np.float64).ravel()


def find_limits(expected: Array, tolerance: Tolerance, precision: Precision) -> Limits:
    dtype = dtype_of(expected.dtype)
    if dtype.kind is Kind.STRING or dtype.kind is Kind.BOOL:
        return Limits(is_exact=True)
    if (threshold := tolerance.threshold_for(dtype)) is not None:
        return Limits(atol=threshold)
    numbers = as_numbers(expected)
    numbers = numbers[np.isfinite(numbers)]
    largest = float(np.abs(numbers).max(initial=0))
    if tolerance.by_spread:
        with np.errstate(all="ignore"):
            return _by_spread(numbers, largest, dtype, precision)
    if dtype.is_integer:
        return Limits(is_exact=True, cosine=tolerance.cosine if dtype.bits == 8 else None)
    rtol = max(tolerance.rtol, _BF16_RTOL) if dtype is BF16 else tolerance.rtol
    return Limits(atol=tolerance.atol + tolerance.of_largest * largest, rtol=rtol, cosine=tolerance.cosine)


def _by_spread(numbers: Array, largest: float, dtype: DType, precision: Precision) -> Limits:
    is_noisy = precision.roundings > 0
    if dtype.is_integer and not (is_noisy and dtype.bits <= 16):
        return Limits(is_exact=True)
    floats = coarsest([precision.floats, dtype]) or F32
    share, rtol = _SHARES[floats]
    rtol, step = (0.0, 1.0) if dtype.is_integer else (rtol, precision.step)
    # An output that is tiny throughout is still checked.
    atol = min(_ATOL, share * max(largest, precision.usual_spread)) if largest else _ATOL
    # Before a model's first rounding nothing is noisy, so only a tie can differ, and by one step.
    is_first = precision.roundings == 1 and precision.step > 0 and floats in (F32, F64)
    bands = []
    for band in find_bands(
        numbers, zero=precision.zero, step=step, resolution=rtol, usual_spread=precision.usual_spread
    ):
        # Logits often lie six spreads from 0, and that offset is computed with noise too. A larger one earns no more.
        offset = min(abs(band.centre - precision.zero) / 3, 2 * band.spread)
        unit = max(band.spread, offset, 3 * step, atol, sys.float_info.min)
        bias = min(FIGURES.bias, step / 4 / unit) if is_first else FIGURES.bias
        figures = {name: min(figure, sys.float_info.max) for name, figure in vars(band).items()}
        bands.append(BandLimits(**figures, unit=min(unit, sys.float_info.max), bias=bias))
    limits = Limits(atol=atol, rtol=rtol, bands=tuple(bands), share=share, is_noisy=is_noisy)
    return replace(limits, step=step) if is_first else limits


def judge(ours: Array, theirs: Array, limits: Limits) -> Judgement:
    """Both are `as_numbers`, and finite. The self-tests in `shipping/templates` do the same in C and JavaScript."""
    allowed = limits.atol + limits.rtol * np.abs(theirs)
    relative, faults = [], []
    for band, members in _members(theirs, limits.bands):
        errors, deviations, slack = ours[members] - theirs[members], theirs[members] - band.centre, allowed[members]
        distances = np.abs(deviations)
        units = band.unit * np.maximum(1, distances / band.cap) if band.cap else np.full_like(errors, band.unit)
        relative.append(_root_mean_square(errors / units))
        if not limits.is_noisy:
            scales = np.minimum(band.reach, FIGURES.scale * np.maximum(band.spread, distances))
            allowed[members] = slack + limits.share * scales
            continue
        noise = np.copysign(np.maximum(np.abs(errors) - slack, 0), errors) / units
        peak = min(FIGURES.most_peak, FIGURES.least_peak + FIGURES.peak_per_mean * float(np.abs(noise).mean()))
        allowed[members] = slack + (limits.step or peak * band.unit + FIGURES.own_share * distances)
        faults.append(_fault_of(noise, deviations / units, band))
    return Judgement(allowed, max(relative, default=None), next(filter(None, faults), ""))


def _members(values: Array, bands: tuple[BandLimits, ...]) -> Iterator[tuple[BandLimits, Array]]:
    left = np.ones(values.shape, bool)
    for band in bands:
        members = left & (values >= band.low) & (values <= band.high)
        left &= ~members
        if members.any():
            yield band, members


def _fault_of(noise: Array, signal: Array, band: BandLimits) -> str:
    size, power, product = _root_mean_square(noise), float(signal @ signal), float(noise @ signal)
    if not size <= FIGURES.noise:
        return f"its error is {size:.3g} of its spread, where rounding explains {FIGURES.noise}"
    if abs(product) > FIGURES.gain * power + FIGURES.chance * size * math.sqrt(power):
        return f"it is scaled by {1 + product / power:.3g}"
    if abs(noise.mean()) > band.bias + FIGURES.chance * size / math.sqrt(noise.size):
        return f"it is offset by {noise.mean() * band.unit:.3g}"
    return ""


def _root_mean_square(values: Array) -> float:
    return math.sqrt(values @ values / values.size)
