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
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.signal.complex_numbers import Complex
from tensorkiln.primitives import Tensor, kernel, tk
from tensorkiln.primitives.tensor import emit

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
    stride: int
    lanes: int

    def __getitem__(self, sample: Dim) -> _Number:
        return Complex(*(part.load(sample * self.stride, self.lanes) for part in (self.real, self.imaginary)))

    def __setitem__(self, sample: Dim, value: _Number) -> None:
        for part, register in zip((self.real, self.imaginary), value, strict=True):
            part.store(sample * self.stride, register)


def transform_rows(x: Complex[Tensor], roots: Complex[Tensor], radices: Sequence[int]) -> Complex[Tensor]:
    """The transform of each row of a matrix. `roots` are the powers of `exp(-2πi / length)`."""
    (count, length), dtype = x.real.shape, x.real.dtype
    lanes = _STRIP_BYTES // dtype.size
    strips = dims.ceildiv(count, lanes)
    share = dims.maximum(dims.ceildiv(strips, _MAX_TASKS), 1)
    tasks = dims.ceildiv(strips, share)

    def body(build: Builder, task: Register, *buffers: Buffer) -> None:
        source, table, result, scratch = buffers[0:2], _Strip(buffers[2], buffers[3], 1, 1), buffers[4:6], buffers[6]
        number = build.symbol(task, tasks)
        halves = [scratch.offset((2 * number + side) * length * 2 * lanes) for side in (0, 1)]
        spares = [_Strip(half, half.offset(lanes), 2 * lanes, lanes) for half in halves]
        with build.loop(dims.minimum(strips - number * share, share)) as strip:
            first = (number * share + strip.index) * length * lanes
            start, end = (
                _Strip(one.offset(first), other.offset(first), lanes, lanes) for one, other in (source, result)
            )
            stops = [start, *(spares[stage % 2] for stage in range(len(radices) - 1)), end]
            for stage in range(len(radices)):
                _stage(stops[stage], stops[stage + 1], table, radices, stage)

    def into_strips(part: Tensor) -> Tensor:
        return part.pad((0, 0), (strips * lanes - count, 0)).reshape((strips, lanes, length)).move_axis(1, 2)

    def from_strips(part: Tensor) -> Tensor:
        # Stored by itself, the transposition runs in registers.
        return emit(tk.Copy, [part.move_axis(1, 2)]).reshape((strips * lanes, length)).slice(0, 0, count)

    outputs = [*[(dtype, (strips, length, lanes))] * 2, (dtype, (tasks, 2, length, 2, lanes))]
    cost = share * length * len(radices) * _CYCLES_PER_ELEMENT
    return Complex(*kernel(body, [*x.map(into_strips), *roots], outputs, tasks=tasks, cost=cost)[:2]).map(from_strips)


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
