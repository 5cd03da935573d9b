"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape


@dataclass(frozen=True)
class Window:
    shape: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    """An attribute with one number for each axis, whose default is the least that it may be."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise InvalidError("bad-attribute", f"{name} must be {count} numbers of at least {least}, not {list(values)}")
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
    if len(shape) != rank or not rank or any(dims.less(size, 1) == 1 for size in shape):
        raise InvalidError("shape-mismatch", f"a window of {list(shape)} does not suit an input of {list(space)}")
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    if auto_pad in ("NOTSET", "VALID", ""):
        amounts = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
        return Window(tuple(shape), strides, dilations, amounts[:rank], amounts[rank:])
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise InvalidError("bad-attribute", f"auto_pad cannot be '{auto_pad}'")
    totals = [
        dims.maximum((dims.ceildiv(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(space, shape, strides, dilations, strict=True)
    ]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return Window(tuple(shape), strides, dilations, *((less, more) if auto_pad == "SAME_UPPER" else (more, less)))
