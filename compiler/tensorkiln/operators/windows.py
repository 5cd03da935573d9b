"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.operators.arguments import check_choice
from tensorkiln.primitives import require, window_counts

# Keeps the arithmetic on positions far from overflow.
_MAX_STEP = 2**31
SAME = ("SAME_UPPER", "SAME_LOWER")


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


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    """An attribute with one number for each axis, whose default is the least that it may be."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise InvalidError("bad-attribute", f"{name} must be {count} numbers of at least {least}, not {list(values)}")
    if max(values) > _MAX_STEP:
        raise InvalidError("bad-attribute", f"{name} is {list(values)}, which is too large for any tensor")
    return tuple(values)


def read_window(
    space: Shape,
    shape: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> Window:
    rank = len(space)
    suits = dims.product(dims.less(0, size) for size in shape) * int(len(shape) == rank > 0)
    require(suits, "a window of ", shape, " does not suit the spatial axes ", space)
    check_choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", *SAME))
    amounts = per_axis("pads", pads if auto_pad in ("NOTSET", "") else None, 2 * rank, 0)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    window = Window(tuple(shape), strides, dilations, amounts[:rank], amounts[rank:])
    if auto_pad not in SAME:
        return window
    needed = window.covered(tuple(map(dims.ceildiv, space, strides)))
    return share_padding(window, [need - size for need, size in zip(needed, space, strict=True)], auto_pad)


def share_padding(window: Window, totals: Sequence[Dim], auto_pad: str) -> Window:
    """The window with each total split between the two sides. An odd one out goes last only for SAME_UPPER."""
    totals = [dims.maximum(total, 0) for total in totals]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return replace(window, before=before, after=after)
