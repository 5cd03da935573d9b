"""Operators that pick elements by their values, so that the data decides an order or a size."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.types import BOOL, F32
from tensorkiln.maths.checks import check_choice, check_rank
from tensorkiln.maths.selection import masks, sorting
from tensorkiln.maths.selection.suppression import suppress_overlaps
from tensorkiln.operators.arguments import is_given
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, as_size, constant, full, require

operator("NonZero", since=9, widens=False)(masks.non_zero)
operator("Compress", since=9, widens=False)(masks.compress)
operator("Unique", since=11, widens=False)(sorting.unique)
operator("TopK", widens=False)(sorting.top_k)


@operator("TopK", since=10, widens=False)
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """The results are always sorted. NaN is the largest value."""
    return sorting.top_k(x, axis=axis, k=k.dim(), largest=largest)


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    """A score must be above its threshold. Of equal scores, the box with the lower index comes first."""
    check_choice("center_point_box", center_point_box, (0, 1))
    check_rank(scores, 3, "scores")
    batch, _, length = scores.shape
    boxes = boxes.conform((batch, length, 4), "boxes")
    limit = as_size(dims.clamp(most.dim(), 0, length)) if is_given(most) else 0
    overlap = iou_threshold.scalar() if is_given(iou_threshold) else constant(0, F32)
    require(((overlap >= 0) & (overlap <= 1)).dim(), "iou_threshold must be from 0 to 1", code="bad-operand")
    passes = scores > score_threshold.scalar() if is_given(score_threshold) else full(scores.shape, True, BOOL)
    return suppress_overlaps(boxes, scores, passes, limit, overlap, is_centred=bool(center_point_box))
