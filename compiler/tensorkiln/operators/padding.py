"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.types import F32, INT64
from tensorkiln.maths.axes import by_axis, read_axes
from tensorkiln.maths.checks import check_choice, requested_shape, vector_of
from tensorkiln.maths.padding import fit_centred, pad_axes
from tensorkiln.operators.arguments import is_given
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, constant


@operator("Pad", since=2, widens=False)
def pad_by_attributes(x: Tensor, *, mode: str, pads: Sequence[int], value: float) -> Tensor:
    return pad(x, constant(list(pads), INT64), constant(value, F32).cast(x.dtype), mode=mode)


@operator("Pad", since=11, widens=False)
def pad(x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str) -> Tensor:
    """Negative amounts crop first. `reflect` and `wrap` go on repeating where the amount exceeds the axis."""
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    chosen = read_axes(range(x.rank) if axes is None else axes.dims(), x.rank)
    amounts = vector_of(pads, 2 * len(chosen), "pads").dims()
    return pad_axes(x, chosen, amounts, mode, value if is_given(value) else None)


@operator("CenterCropPad", since=18, widens=False)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    chosen = read_axes(axes or range(x.rank), x.rank)
    return fit_centred(x, requested_shape(by_axis(chosen, vector_of(shape, len(chosen), "shape").dims(), x.shape)))
