"""The fast Fourier transform along the last axis, in n log n steps for any length.

A known length with small factors becomes a few matrix products. Any other becomes a convolution of a length that is a
power of two (Bluestein), and a power of two that is known only at run time becomes a loop of butterflies (Stockham).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT64, DType
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    branch,
    constant,
    full,
    log,
    loop,
    matmul,
    minimum,
    take,
    where,
)

# A product of this size costs about as much for each element as the transposition and the twiddles that it saves.
_LARGEST_RADIX = 64
_ROUNDING_NOISE = 1e-15


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor

    @staticmethod
    def of_real(x: Tensor) -> Complex:
        return Complex(x, full(x.shape, 0, x.dtype))

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))

    def times(self, other: Complex, product: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> Complex:
        (a, b), (c, d) = self, other
        if b.value is Complex.of_real(a).imaginary.value:
            return Complex(product(a, c), product(a, d))
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))

    def swapped(self) -> Complex:
        return Complex(self.imaginary, self.real)


def resize(x: Tensor, length: Dim) -> Tensor:
    """Cropped, or padded with zeros, along the last axis."""
    others = (0,) * (x.rank - 1)
    return x.pad((*others, 0), (*others, length - x.shape[-1]))


def fft(x: Complex) -> Complex:
    length = x.real.shape[-1]
    if isinstance(length, int):
        radix = _radix(length)
        return _by_convolution(x) if radix is None else _by_products(x, radix)
    is_power_of_two = dims.equal(_next_power_of_two(length)[1], length)
    return Complex(*branch(is_power_of_two, lambda: _by_butterflies(x), lambda: _by_convolution(x)))


def inverse_fft(x: Complex, transform: Callable[[Complex], Complex] = fft) -> Complex:
    return transform(x.swapped()).swapped().map(lambda part: part / part.shape[-1])


def _roots(powers: Tensor, order: Dim, dtype: DType) -> Complex:
    """`exp(-2πi / order)` to the given powers."""
    angles = powers.apply("rem", order).cast(F64) * -math.tau / order
    # Exact zeros keep the mean and the highest frequency of a real signal real.
    parts = angles.apply("cos"), angles.apply("sin")
    return Complex(*(where(abs(part) < _ROUNDING_NOISE, 0, part).cast(dtype) for part in parts))


def _radix(length: int) -> int | None:
    """The factor to split off first, or None if a large prime would be left."""
    if length <= _LARGEST_RADIX:
        return length
    factor = next((factor for factor in range(_LARGEST_RADIX, 1, -1) if length % factor == 0), None)
    if factor is None or _radix(length // factor) is None:
        return None
    # Of two last factors, nearly equal ones cost least.
    return next(even for even in range(min(math.isqrt(length), factor), factor + 1) if length % even == 0)


def _by_products(x: Complex, radix: int) -> Complex:
    *batch, length = x.real.shape
    rest, dtype = length // radix, x.real.dtype
    matrix = _roots(arange(radix, rank=2) * arange(radix), radix, dtype)
    if rest == 1:
        return x.times(matrix, matmul)
    columns = x.map(lambda part: part.reshape((*batch, radix, rest)).move_axis(-1, -2)).times(matrix, matmul)
    twiddled = columns.times(_roots(arange(rest, rank=2) * arange(radix), length, dtype))
    rows = fft(twiddled.map(lambda part: part.move_axis(-1, -2)))
    return rows.map(lambda part: part.move_axis(-1, -2).reshape((*batch, length)))


def _next_power_of_two(least: Dim) -> tuple[Dim, Dim]:
    """The exponent, and the power."""
    # The quarter keeps an exact power clear of the logarithm's rounding.
    exponent = (log(constant(dims.maximum(least, 1), F64) - 0.25) / math.log(2)).apply("ceil").cast(INT64)
    return exponent.dim(), as_size((constant(1, INT64) << exponent).dim())


def _by_butterflies(x: Complex) -> Complex:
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
        return None, [even.real + turned.real, even.imaginary + turned.imaginary]

    return Complex(*loop(stages, x, merge))


def _by_convolution(x: Complex) -> Complex:
    length, dtype = x.real.shape[-1], x.real.dtype
    padded = _next_power_of_two(2 * length - 1)[1]
    transform = fft if isinstance(padded, int) else _by_butterflies
    chirp = _roots(arange(length) * arange(length), 2 * length, dtype)
    distances = minimum(arange(padded), padded - arange(padded))
    response = transform(_roots(-distances * distances, 2 * length, dtype))
    spectrum = transform(x.times(chirp).map(lambda part: resize(part, padded)))
    convolved = inverse_fft(spectrum.times(response), transform)
    return convolved.map(lambda part: part.slice(-1, 0, length)).times(chirp)
