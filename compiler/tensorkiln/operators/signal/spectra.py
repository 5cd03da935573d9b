"""Fourier transforms, and the mel scale."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.operators.arguments import check_rank, look_up, read_axes
from tensorkiln.operators.padding import fit_last_axis
from tensorkiln.operators.registry import operator
from tensorkiln.operators.signal.complex_numbers import Complex
from tensorkiln.operators.signal.fft import Signal, fft, inverse_fft
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    branch,
    floor,
    full,
    minimum,
    require,
    tabulate,
    take,
    where,
)


def _positive(size: Dim, what: str) -> Dim:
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


def _spectrum(x: Tensor, length: Dim, inverse: int, onesided: int) -> Signal:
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


def _transform_axis(x: Tensor, length: Dim, axis: int, inverse: int, onesided: int) -> Tensor:
    signal = x.move_axis(axis, -2)
    if inverse and onesided:
        parts = [inverse_fft(_mirrored(_as_complex(signal), length)).real]
    else:
        parts = list(_spectrum(signal, length, inverse, onesided))
    return _interleaved(parts).move_axis(-2, axis)


def _transform(x: Tensor, length: Tensor | None, axis: Dim, inverse: int, onesided: int) -> Tensor:
    check_rank(x, 2, or_more=True)
    (axis,) = read_axes([axis], x.rank)
    require(dims.less(axis, x.rank - 1), "the last axis holds the parts of each number", code="axis-out-of-range")
    natural = [2 * (size - 1) if inverse and onesided else size for size in x.shape[:-1]]
    lengths = natural if length is None else [length.dim()] * len(natural)
    _positive(look_up(axis, range(len(lengths)), lengths), "the length of the transform")

    # A branch for each axis keeps its length known, and so keeps the faster method.
    def from_axis(first: int) -> list[Tensor]:
        is_chosen = dims.equal(axis, first) if first < x.rank - 2 else 1
        size = as_size(dims.maximum(lengths[first], 1))
        return branch(
            is_chosen, lambda: [_transform_axis(x, size, first, inverse, onesided)], lambda: from_axis(first + 1)
        )

    return from_axis(0)[0]


@operator("DFT", since=17)
def dft_by_attribute(x: Tensor, length: Tensor | None = None, *, axis: int, inverse: int, onesided: int) -> Tensor:
    return _transform(x, length, axis, inverse, onesided)


@operator("DFT", since=20)
def dft(x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int, onesided: int) -> Tensor:
    """Every length takes n log n steps. One that is known at compile time and has no prime factor over 19 is best."""
    return _transform(x, length, -2 if axis is None else axis.dim(), inverse, onesided)


@operator("STFT", since=17)
def stft(
    signal: Tensor, step: Tensor, window: Tensor | None = None, frame_length: Tensor | None = None, *, onesided: int
) -> Tensor:
    """A signal of rank 2 is taken as real, as PyTorch exports it.

    The arithmetic is in double. In float a faint bin can round to exactly 0, and exported vocoders take the phase as
    `atan(imaginary / real)`, which is then NaN.
    """
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    check_rank(signal, 3, "the signal")
    batch, samples, parts = signal.shape
    natural = samples if window is None else window.count
    length = _positive(natural if frame_length is None else frame_length.dim(), "the frame length")
    require(dims.at_most(length, samples), "a frame of ", length, " is longer than the signal of ", samples)
    stride = _positive(step.dim(), "the frame step")
    shape = (batch, (samples - length) // stride + 1, length, parts)
    frames = signal.cast(F64).at(shape, lambda index: (index[0], index[1] * stride + index[2], index[3]))
    if window is not None:
        frames = frames * window.conform((length,), "the window").cast(F64).unsqueeze(1)
    return _interleaved([part.cast(signal.dtype) for part in _spectrum(frames, length, 0, onesided)])


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor, *, output_datatype: int
) -> Tensor:
    """The corners of the triangles are rounded down to whole bins, as in ONNX's reference."""
    dtype = read_dtype(output_datatype)
    if not (dtype.is_integer and dtype.bits >= 8) and not (dtype.is_float and dtype.bits >= 16):
        raise InvalidError("bad-attribute", f"output_datatype cannot be {dtype}")
    count, length = as_size(bands.dim(), "num_mel_bins"), as_size(dft_length.dim(), "dft_length")
    # Mels are a multiple of this logarithm, and the factor cancels.
    low, high = ((edge.scalar().cast(F64) / 700).apply("log1p") for edge in (lower, upper))
    hertz = 700 * (low + arange(count + 2).cast(F64) * ((high - low) / (count + 2))).apply("expm1")
    corners = floor(hertz * (length + 1) / _positive(sample_rate.dim(), "sample_rate"))
    left, peak, right = (corners.slice(0, start, count) for start in range(3))
    bins = arange(length // 2 + 1, rank=2).cast(F64)
    slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(bins.equal(peak), 1, where((bins > left) & (bins < right), slope, 0)).cast(dtype)
