"""From a model's raw scores to labels and probabilities."""

from __future__ import annotations

import math

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F32, F64, INT64
from tensorkiln.maths.activations import sigmoid
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.reductions import position_of
from tensorkiln.operators.ml.attributes import table
from tensorkiln.operators.softmax import softmax
from tensorkiln.primitives import Tensor, concat, exp, log, sqrt, take, where

# In the order of TreeEnsemble's codes.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NEGLIGIBLE = 1e-7
_WINITZKI = 0.147


def transform(scores: Tensor, post_transform: str) -> Tensor:
    check_choice("post_transform", post_transform, TRANSFORMS)
    match post_transform:
        case "SOFTMAX":
            return softmax(scores, axis=-1)
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX_ZERO":
            weights = where(abs(scores) > _NEGLIGIBLE, exp(scores - scores.max(-1, keepdims=True)), 0)
            return weights / weights.sum(-1, keepdims=True)
        case "PROBIT":
            return _probit(scores)
    return scores


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse of erf, good to 0.2%, which ONNX's reference and ONNX Runtime use."""
    x = p.cast(F64) * 2 - 1
    logarithm = log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    size = sqrt(abs(sqrt(middle * middle - logarithm / _WINITZKI) - middle) * 2)
    return where(x < 0, -size, size).cast(p.dtype)


def best_label(labels: Array, scores: Tensor) -> Tensor:
    """Of equal scores, the first wins."""
    return take(table(labels), position_of("max", scores, 1).pick(1, 0), 0)


def decide(labels: Array, score: Tensor, post_transform: str, *, is_probability: bool = False) -> tuple[Tensor, Tensor]:
    """The label and the two scores of a classifier whose one column speaks for its second class."""
    label = take(table(labels), (score.pick(1, 0) > (0.5 if is_probability else 0.0)).cast(INT64), 0)
    both = concat([1 - score if is_probability else -score, score], 1)
    return label, transform(both, post_transform).cast(F32)
