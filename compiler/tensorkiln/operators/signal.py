"""Signal processing. The window functions need no code: their ONNX function bodies serve."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.signal.spectra import fourier_transform, frame_spectra, positive_size
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, arange, as_size, floor, where


@operator("DFT", since=17)
def dft_by_attribute(x: Tensor, length: Tensor | None = None, *, axis: Dim, inverse: int, onesided: int) -> Tensor:
    size = None if length is None else length.dim()
    return fourier_transform(x, size, axis, inverse=bool(inverse), onesided=bool(onesided))


@operator("DFT", since=20)
def dft(x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int, onesided: int) -> Tensor:
    """Every length takes n log n steps. One that is known at compile time and has no prime factor over 19 is best."""
    return dft_by_attribute(x, length, axis=-2 if axis is None else axis.dim(), inverse=inverse, onesided=onesided)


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
    natural = signal.shape[1] if window is None else window.count
    length = natural if frame_length is None else frame_length.dim()
    return frame_spectra(signal, length, step.dim(), window, onesided=bool(onesided))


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
    corners = floor(hertz * (length + 1) / positive_size(sample_rate.dim(), "sample_rate"))
    left, peak, right = (corners.slice(0, start, count) for start in range(3))
    bins = arange(length // 2 + 1, rank=2).cast(F64)
    slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(bins.equal(peak), 1, where((bins > left) & (bins < right), slope, 0)).cast(dtype)
