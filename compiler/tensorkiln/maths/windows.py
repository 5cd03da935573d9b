"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.primitives import require, window_counts


@dataclass(frozen=True)
class Window:
    shape: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def spans(self) -> Shape:
        """How far the window reaches along each axis."""
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.shape, self.dilations, strict=True))

    def places(self, space: Shape) -> Shape:
        padded = tuple(sum(sizes) for sizes in zip(self.before, space, self.after, strict=True))
        return window_counts(padded, self.shape, self.strides, self.dilations)

    def covered(self, places: Shape) -> Shape:
        """The sizes that so many places cover, padding included."""
        return tuple((n - 1) * stride + span for n, stride, span in zip(places, self.strides, self.spans, strict=True))


def check_window(shape: Sequence[Dim], space: Shape) -> None:
    suits = dims.product(dims.less(0, size) for size in shape) * int(len(shape) == len(space) > 0)
    require(suits, "a window of ", shape, " does not suit the spatial axes ", space)


def pad_to_keep_size(window: Window, space: Shape, *, more_after: bool) -> Window:
    """The window with the padding that gives it a place for every stride of `space`."""
    needed = window.covered(tuple(map(dims.ceildiv, space, window.strides)))
    return share_padding(window, [need - size for need, size in zip(needed, space, strict=True)], more_after=more_after)


def share_padding(window: Window, totals: Sequence[Dim], *, more_after: bool) -> Window:
    """The window with each total split between the two sides."""
    totals = [dims.maximum(total, 0) for total in totals]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    before, after = (less, more) if more_after else (more, less)
    return replace(window, before=before, after=after)
