"""The attributes that give a convolution or a pool its window."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.windows import Window, check_window, pad_to_keep_size

# Keeps the arithmetic on positions far from overflow.
_MAX_STEP = 2**31
SAME = ("SAME_UPPER", "SAME_LOWER")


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
    check_window(shape, space)
    check_choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", *SAME))
    amounts = per_axis("pads", pads if auto_pad in ("NOTSET", "") else None, 2 * rank, 0)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    window = Window(tuple(shape), strides, dilations, amounts[:rank], amounts[rank:])
    return pad_to_keep_size(window, space, more_after=auto_pad == "SAME_UPPER") if auto_pad in SAME else window
