"""What the rows of a product held over the calibration data. Memory does not grow with the number of samples."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.precision.choice import is_depthwise
from tensorkiln.precision.exact_sums import shortened
from tensorkiln.primitives import tk
from tensorkiln.primitives.graph import tensor_type

# Of each sample: the rows or windows that count towards the covariance. Of all together: the rows that are kept.
_ROWS_COUNTED, _ROWS_KEPT = 512, 1024
# Only so much of the depth is correlated at once, which bounds the memory, and what a few samples can mislead.
_MAX_STRETCH = 1152
# No row counts as longer than this many times the median.
_MOST_WEIGHT = 1.5
# Beyond these, the squares of the rows or of their gains overflow.
_LEAST_RANGE, _MOST_RANGE = 1e-9, 1e15


def view_of(product: tk.Product) -> Hashable:
    """Equal for products that see the same rows."""
    if not isinstance(product, tk.Conv):
        return product.rows
    return product.rows, tensor_type(product.weights).shape[:-1], product.strides, product.dilations, product.before


class Observed:
    """Channels lie along the last axis. A convolution's rows are its windows, with each channel's taps together."""

    def __init__(self, product: tk.Product, samples: int) -> None:
        self._product, self._random = product, np.random.default_rng(0)
        self._share = math.ceil(_ROWS_KEPT / samples)
        self._pivot: Array = np.zeros(())
        self._count, self._sum, self._squares = 0, np.zeros(()), list[Array]()
        # For each sample, each channel's extremes, and some of the rows or pixels.
        self.lows: list[Array] = []
        self.highs: list[Array] = []
        self.kept: list[Array] = []

    def add(self, x: Array) -> None:
        if x.size == 0:
            return
        channels = x.reshape(-1, x.shape[-1])
        self.lows.append(channels.min(0))
        self.highs.append(channels.max(0))
        if not np.abs([self.lows[-1], self.highs[-1]]).max() < _MOST_RANGE:
            return
        channels = channels if isinstance(self._product, tk.Conv) else _evened(channels)
        self.kept.append(self._some(channels, self._share))
        rows = (
            self._windows(self._product, x)
            if isinstance(self._product, tk.Conv)
            else self._some(channels, _ROWS_COUNTED)
        )
        # Sums of squares about a point near the mean lose no digits.
        self._pivot = self._pivot if self._count else rows.mean(0)
        rows = shortened(rows - self._pivot)
        self._count, self._sum = self._count + len(rows), self._sum + rows.sum(0, dtype=np.float64)
        if is_depthwise(self._product):
            parts = [shortened(rows.reshape(len(rows) * x.shape[-1], -1).astype(np.float64))]
        else:
            parts = np.array_split(rows, math.ceil(rows.shape[1] / _MAX_STRETCH), axis=1)
        squares = (part.T @ part for part in parts)
        self._squares = list(map(np.add, self._squares, squares) if self._squares else squares)

    @property
    def is_usable(self) -> bool:
        return bool(self.lows) and bool(_LEAST_RANGE < np.abs([*self.lows, *self.highs]).max() < _MOST_RANGE)

    @property
    def mean(self) -> Array:
        mean: Array = (self._pivot + self._sum / self._count).astype(np.float32)
        return mean

    @property
    def likeness_of_taps(self) -> Array:
        """Of a depthwise convolution: in proportion to the covariance of a window's taps, over all channels."""
        return self._squares[0]

    def covariances(self, gains: Array) -> list[Array]:
        """Of successive stretches of the rows, once those are scaled."""
        parts = (np.array_split(each, len(self._squares)) for each in (self._sum / self._count, gains))
        return [
            (squares / self._count - np.outer(offset, offset)) * np.outer(gain, gain)
            for squares, offset, gain in zip(self._squares, *parts, strict=True)
        ]

    def _some(self, rows: Array, count: int) -> Array:
        return rows[self._random.permutation(len(rows))[:count]]

    def _windows(self, conv: tk.Conv, x: Array) -> Array:
        """Padding that depends on the run is taken for none: these are only statistics."""
        window, rank = tensor_type(conv.weights).static_shape[:-2], x.ndim - 2
        pads = [pad if isinstance(pad, int) and pad > 0 else 0 for pad in conv.before]
        reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(window, conv.dilations, strict=True)]
        sides = [(pad, max(pad, span - pad - size)) for pad, span, size in zip(pads, reach, x.shape[1:], strict=False)]
        seen = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(0, 0), *sides, (0, 0)]), reach, tuple(range(1, rank + 1))
        )
        places = seen.shape[: rank + 1]
        chosen = np.unravel_index(self._random.permutation(math.prod(places))[:_ROWS_COUNTED], places)
        spaced: tuple[slice, ...] = (slice(None), slice(None), *(slice(None, None, gap) for gap in conv.dilations))
        taps = seen[chosen][spaced]
        windows: Array = taps.reshape(len(taps), -1)
        return windows


def _evened(rows: Array) -> Array:
    """A transformer has a few huge tokens, which its normalisations bring down again. They must not decide for all."""
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    most = _MOST_WEIGHT * np.median(sizes)
    evened: Array = rows * (most / np.maximum(sizes, most)) if most else rows
    return evened
