"""Losses."""

from __future__ import annotations

from tensorkiln.ir.types import BOOL, INT64
from tensorkiln.maths.checks import check_choice, check_rank, require_between
from tensorkiln.primitives import Tensor, full, take, where


def negative_log_likelihood(
    x: Tensor, target: Tensor, weights: Tensor | None = None, *, reduction: str, ignore_index: int | None = None
) -> Tensor:
    """A label that is neither a class nor `ignore_index` is an error. The mean of no samples is NaN."""
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    check_rank(x, 2, or_more=True)
    batch, classes, *space = x.shape
    target = target.conform((batch, *space), "the labels").cast(INT64)
    is_ignored = full(target.shape, False, BOOL) if ignore_index is None else target.equal(ignore_index)
    labels = where(is_ignored, 0, target)
    require_between(labels, classes - 1, "the label ")
    weight = x.like(1) if weights is None else take(weights.conform([classes], "the weights"), labels, 0)
    loss = where(is_ignored, 0, -x.at(labels.shape, lambda at: (at[0], labels, *at[1:])) * weight)
    if reduction == "none":
        return loss
    return loss.sum() if reduction == "sum" else loss.sum() / where(is_ignored, 0, weight).sum()
