"""Losses."""

from __future__ import annotations

from tensorkiln.maths.losses import negative_log_likelihood
from tensorkiln.maths.softmax import log_softmax
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor

operator("NegativeLogLikelihoodLoss")(negative_log_likelihood)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None, *, reduction: str, ignore_index: int | None = None
) -> list[Tensor]:
    """Labels are checked as by NegativeLogLikelihoodLoss."""
    logs = log_softmax(scores, axis=1)
    return [negative_log_likelihood(logs, labels, weights, reduction=reduction, ignore_index=ignore_index), logs]
