"""Stockham's mixed-radix FFT of short signals, with a signal in each lane of a vector.

There is no fused multiply-add here, so every target rounds alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.operators.signal.complex_numbers import Complex
from tensorkiln.primitives import Tensor, kernel

# A butterfly's code grows with the square of its radix.
_RADICES = (4, 2, 3, 5, 7, 11, 13, 17, 19)
_STRIP_BYTES = 64
# Each task has its own scratch memory, which stays in cache from one strip of signals to the next.
_MAX_TASKS = 8
_CYCLES_PER_ELEMENT = 8

_Number = Complex[Register]


def radices_of(length: int) -> list[int] | None:
    """The radix of each stage, or None if the length has a large prime factor."""
    stages = []
    for radix in _RADICES:
        while length % radix == 0:
            stages.append(radix)
            length //= radix
    return stages if length == 1 else None


@dataclass(frozen=True)
class _Strip:
    """Signals side by side in memory, whose samples are `stride` apart."""

    real: Buffer
    imaginary: Buffer
    start: Dim
    stride: Dim
    lanes: int
    mask: Register | None = None

    def __getitem__(self, sample: Dim) -> _Number:
        position = self.start + sample * self.stride
        return Complex(*(part.load(position, self.lanes, self.mask) for part in (self.real, self.imaginary)))

    def __setitem__(self, sample: Dim, value: _Number) -> None:
        for part, register in zip((self.real, self.imaginary), value, strict=True):
            part.store(self.start + sample * self.stride, register, self.mask)


def transform_columns(x: Complex[Tensor], roots: Complex[Tensor], radices: Sequence[int]) -> Complex[Tensor]:
    """The transform of each column of a matrix. `roots` are the powers of `exp(-2πi / length)`."""
    (length, count), dtype = x.real.shape, x.real.dtype
    lanes = _STRIP_BYTES // dtype.size
    strips = dims.ceildiv(count, lanes)
    share = dims.maximum(dims.ceildiv(strips, _MAX_TASKS), 1)
    tasks = dims.ceildiv(strips, share)

    def body(build: Builder, task: Register, *buffers: Buffer) -> None:
        source, table, result, scratch = buffers[0:2], buffers[2:4], buffers[4:6], buffers[6:8]
        number = build.symbol(task, tasks)
        spares = [_Strip(scratch[0], scratch[1], (2 * number + side) * length * lanes, lanes, lanes) for side in (0, 1)]
        with build.loop(dims.minimum(strips - number * share, share)) as strip:
            first, mask = (number * share + strip.index) * lanes, None
            if count % lanes != 0:
                mask = build.vector(tuple(range(lanes)), INT32) < dims.minimum(count - first, lanes)
            start, end = (_Strip(real, imaginary, first, count, lanes, mask) for real, imaginary in (source, result))
            stops = [start, *(spares[stage % 2] for stage in range(len(radices) - 1)), end]
            for stage in range(len(radices)):
                _stage(stops[stage], stops[stage + 1], _Strip(table[0], table[1], 0, 1, 1), radices, stage)

    outputs = [*[(dtype, (length, count))] * 2, *[(dtype, (tasks, 2, length, lanes))] * 2]
    cost = share * length * len(radices) * _CYCLES_PER_ELEMENT
    return Complex(*kernel(body, [*x, *roots], outputs, tasks=tasks, cost=cost)[:2])


def _stage(source: _Strip, target: _Strip, roots: _Strip, radices: Sequence[int], stage: int) -> None:
    """Splits each of the transforms left by the earlier stages into `radix` shorter ones."""
    build, radix = source.real.build, radices[stage]
    transforms, shorter = math.prod(radices[:stage]), math.prod(radices[stage + 1 :])
    with build.loop(transforms) as transform, build.loop(shorter) as sample:
        values = [source[(transform.index * radix + part) * shorter + sample.index] for part in range(radix)]
        for part, value in enumerate(_butterfly(values)):
            power = part * transforms * sample.index
            place = (part * transforms + transform.index) * shorter + sample.index
            target[place] = value if power == 0 else value.times(roots[power])


def _butterfly(x: Sequence[_Number]) -> list[_Number]:
    """The transform of two, four or an odd number of values."""
    if len(x) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if len(x) == 4:
        (even_sum, even_difference), (odd_sum, odd_difference) = _butterfly(x[::2]), _butterfly(x[1::2])
        turned = odd_difference.times_i()
        return [
            even_sum.plus(odd_sum),
            even_difference.minus(turned),
            even_sum.minus(odd_sum),
            even_difference.plus(turned),
        ]
    # Opposite samples share a cosine, and so do opposite frequencies.
    half = range(1, len(x) // 2 + 1)
    sums, differences = zip(*(_butterfly([x[at], x[-at]]) for at in half), strict=True)
    spectrum = [reduce(Complex.plus, sums, x[0]), *x[1:]]
    for frequency in half:
        angles = [math.tau * (frequency * at % len(x)) / len(x) for at in half]
        even = reduce(Complex.plus, map(Complex.scaled, sums, map(math.cos, angles)), x[0])
        odd = reduce(Complex.plus, map(Complex.scaled, differences, map(math.sin, angles)))
        spectrum[-frequency], spectrum[frequency] = _butterfly([even, odd.times_i()])
    return spectrum
