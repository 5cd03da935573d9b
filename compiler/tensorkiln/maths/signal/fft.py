"""The fast Fourier transform along the last axis, in n log n steps for any length.

A known length with small factors becomes butterflies in registers. Any other becomes a convolution of a length that is
a power of two (Bluestein), and a power of two that is known only at run time becomes a loop of gathers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT64, DType
from tensorkiln.maths.padding import fit_last_axis
from tensorkiln.maths.signal.butterflies import radices_of, transform_rows
from tensorkiln.maths.signal.complex_numbers import Complex
from tensorkiln.primitives import Tensor, arange, as_size, branch, constant, log, loop, minimum, take, where

# A strip of longer signals would not stay in the second-level cache.
_LONGEST_IN_CACHE = 1024
_ROUNDING_NOISE = 1e-15

Signal = Complex[Tensor]


def fft(x: Signal) -> Signal:
    length = x.real.shape[-1]
    if isinstance(length, int):
        radices = radices_of(length)
        if radices is None:
            return _by_convolution(x)
        return _by_butterflies(x, radices) if length <= _LONGEST_IN_CACHE else _in_two_steps(x, math.prod(radices[::2]))
    is_power_of_two = dims.equal(_next_power_of_two(length)[1], length)
    return Complex(*branch(is_power_of_two, lambda: [*_by_gathers(x)], lambda: [*_by_convolution(x)]))


def inverse_fft(x: Signal, transform: Callable[[Signal], Signal] = fft) -> Signal:
    return transform(x.swapped()).swapped().map(lambda part: part / part.shape[-1])


def _roots(powers: Tensor, order: Dim, dtype: DType) -> Signal:
    """`exp(-2πi / order)` to the given powers."""
    angles = powers.apply("rem", order).cast(F64) * -math.tau / order
    parts = angles.apply("cos"), angles.apply("sin")
    return Complex(*(where(abs(part) < _ROUNDING_NOISE, 0, part).cast(dtype) for part in parts))


def _by_butterflies(x: Signal, radices: Sequence[int]) -> Signal:
    if not radices:
        return x
    *batch, length = x.real.shape
    rows = x.map(lambda part: part.reshape((dims.product(batch), length)))
    spectra = transform_rows(rows, _roots(arange(length), length, x.real.dtype), radices)
    return spectra.map(lambda part: part.reshape((*batch, length)))


def _in_two_steps(x: Signal, height: int) -> Signal:
    """Each signal as a matrix, whose columns are transformed and then its rows."""
    *batch, length = x.real.shape
    width = length // height
    columns = fft(x.map(lambda part: part.reshape((*batch, height, width)).move_axis(-1, -2)))
    twiddled = columns.times(_roots(arange(width, rank=2) * arange(height), length, x.real.dtype))
    rows = fft(twiddled.map(lambda part: part.move_axis(-1, -2)))
    return rows.map(lambda part: part.move_axis(-1, -2).reshape((*batch, length)))


def _next_power_of_two(least: Dim) -> tuple[Dim, Dim]:
    """The exponent, and the power."""
    # The quarter keeps an exact power clear of the logarithm's rounding.
    exponent = (log(constant(dims.maximum(least, 1), F64) - 0.25) / math.log(2)).apply("ceil").cast(INT64)
    return exponent.dim(), as_size((constant(1, INT64) << exponent).dim())


def _by_gathers(x: Signal) -> Signal:
    length = x.real.shape[-1]
    positions = arange(length)
    roots = _roots(positions, length, x.real.dtype)
    stages = _next_power_of_two(length)[0]

    def merge(stage: Dim, parts: Sequence[Tensor]) -> tuple[None, Sequence[Tensor]]:
        span = constant(1, INT64) << stage
        sources = (positions >> stage + 1 << stage) + (positions & span - 1)
        powers = (positions & 2 * span - 1) << stages - 1 - stage
        even = Complex(*parts).map(lambda part: take(part, sources, -1))
        odd = Complex(*parts).map(lambda part: take(part, sources + length // 2, -1))
        turned = odd.times(roots.map(lambda part: take(part, powers, 0)))
        return None, [*even.plus(turned)]

    return Complex(*loop(stages, [*x], merge))


def _by_convolution(x: Signal) -> Signal:
    length, dtype = x.real.shape[-1], x.real.dtype
    padded = _next_power_of_two(2 * length - 1)[1]
    transform = fft if isinstance(padded, int) else _by_gathers
    chirp = _roots(arange(length) * arange(length), 2 * length, dtype)
    distances = minimum(arange(padded), padded - arange(padded))
    response = transform(_roots(-distances * distances, 2 * length, dtype))
    spectrum = transform(x.times(chirp).map(lambda part: fit_last_axis(part, padded)))
    convolved = inverse_fft(spectrum.times(response), transform)
    return convolved.map(lambda part: part.slice(-1, 0, length)).times(chirp)
