"""Spectra of tensors whose last axis holds a real part, or a real and an imaginary one."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.maths.axes import look_up, read_axes
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.padding import fit_last_axis
from tensorkiln.maths.signal.complex_numbers import Complex
from tensorkiln.maths.signal.fft import Signal, fft, inverse_fft
from tensorkiln.primitives import Tensor, arange, as_size, branch, full, minimum, require, tabulate, take, where


def positive_size(size: Dim, what: str) -> Dim:
    require(dims.less(0, size), f"{what} is ", size, ", and must be positive")
    return as_size(size, what)


def _as_complex(x: Tensor) -> Signal:
    parts = x.shape[-1]
    require(dims.at_most(1, parts) * dims.at_most(parts, 2), "the last axis must have size 1 or 2, not ", parts)
    return Complex(x.pick(-1, 0), full(x.shape[:-1], 0, x.dtype) if parts == 1 else fit_last_axis(x, 2).pick(-1, 1))


def _interleaved(parts: Sequence[Tensor]) -> Tensor:
    """One or two parts along a new last axis. Choosing in registers is quicker than storing every other element."""
    if len(parts) == 1:
        return parts[0].unsqueeze(-1)
    *outer, length = parts[0].shape
    real, imaginary = (part.at((*outer, 2 * length), lambda at: (*at[:-1], at[-1] // 2)) for part in parts)
    return where((arange(2 * length) & 1).equal(0), real, imaginary).reshape((*outer, length, 2))


def _spectrum(x: Tensor, length: Dim, inverse: bool, onesided: bool) -> Signal:
    real, imaginary = (inverse_fft if inverse else fft)(_as_complex(x).map(lambda part: fit_last_axis(part, length)))
    if x.shape[-1] == 1:
        # The mean and the highest frequency of a real signal are real. Rounding errors there would flip their phase.
        imaginary = where(tabulate([length], lambda at: 2 * at[0] % length).equal(0), 0, imaginary)
    return Complex(real, imaginary).map(lambda part: part.slice(-1, 0, length // 2 + 1) if onesided else part)


def _mirrored(half: Signal, length: Dim) -> Signal:
    """The whole spectrum of a real signal."""
    bins = arange(length)
    real, imaginary = half.map(
        lambda part: take(fit_last_axis(part, length // 2 + 1), minimum(bins, length - bins), -1)
    )
    return Complex(real, where(bins <= length // 2, imaginary, -imaginary))


def _transform_axis(x: Tensor, length: Dim, axis: int, inverse: bool, onesided: bool) -> Tensor:
    signal = x.move_axis(axis, -2)
    if inverse and onesided:
        parts = [inverse_fft(_mirrored(_as_complex(signal), length)).real]
    else:
        parts = list(_spectrum(signal, length, inverse, onesided))
    return _interleaved(parts).move_axis(-2, axis)


def fourier_transform(x: Tensor, length: Dim | None, axis: Dim, *, inverse: bool, onesided: bool) -> Tensor:
    check_rank(x, 2, or_more=True)
    (axis,) = read_axes([axis], x.rank)
    require(dims.less(axis, x.rank - 1), "the last axis holds the parts of each number", code="axis-out-of-range")
    natural = [2 * (size - 1) if inverse and onesided else size for size in x.shape[:-1]]
    lengths = natural if length is None else [length] * len(natural)
    positive_size(look_up(axis, range(len(lengths)), lengths), "the length of the transform")

    # A branch for each axis keeps its length known, and so keeps the faster method.
    def from_axis(first: int) -> list[Tensor]:
        is_chosen = dims.equal(axis, first) if first < x.rank - 2 else 1
        size = as_size(dims.maximum(lengths[first], 1))
        return branch(
            is_chosen, lambda: [_transform_axis(x, size, first, inverse, onesided)], lambda: from_axis(first + 1)
        )

    return from_axis(0)[0]


def frame_spectra(signal: Tensor, length: Dim, step: Dim, window: Tensor | None, *, onesided: bool) -> Tensor:
    """From (batch, samples, parts), the short-time transform (batch, frames, bins, 2), computed in f64."""
    batch, samples, parts = signal.shape
    length = positive_size(length, "the frame length")
    require(dims.at_most(length, samples), "a frame of ", length, " is longer than the signal of ", samples)
    stride = positive_size(step, "the frame step")
    shape = (batch, (samples - length) // stride + 1, length, parts)
    frames = signal.cast(F64).at(shape, lambda index: (index[0], index[1] * stride + index[2], index[3]))
    if window is not None:
        frames = frames * window.conform((length,), "the window").cast(F64).unsqueeze(1)
    return _interleaved([part.cast(signal.dtype) for part in _spectrum(frames, length, False, onesided)])
