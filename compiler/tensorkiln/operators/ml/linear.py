"""Linear models and support vector machines."""

from __future__ import annotations

from itertools import accumulate, combinations

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F32, F64
from tensorkiln.maths.activations import sigmoid
from tensorkiln.maths.arithmetic import power
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.ml.attributes import as_array, as_rows, check_length, ml_operator, one_of, table
from tensorkiln.operators.ml.coupling import couple
from tensorkiln.operators.ml.scores import best_label, decide, transform
from tensorkiln.primitives import Tensor, arange, clip, concat, exp, matmul, take, tanh, where

Floats = tuple[float, ...]
_LEAST_PROBABILITY = 1e-7


def _matrix(name: str, values: Floats, rows: int) -> Array:
    if rows < 1 or not values or len(values) % rows:
        raise InvalidError("bad-attribute", f"the {len(values)} entries of '{name}' do not make {rows} rows")
    return as_array(values).reshape(rows, -1)


def _features(x: Tensor, count: int) -> Tensor:
    rows = as_rows(x).cast(F32)
    return rows.conform([rows.shape[0], count], "the input")


def _linear(x: Tensor, coefficients: Floats, intercepts: Floats, rows: int) -> Tensor:
    weights = _matrix("coefficients", coefficients, rows)
    scores = matmul(_features(x, weights.shape[1]), table(weights.T))
    return scores + table(check_length("intercepts", as_array(intercepts), 1, rows)) if intercepts else scores


@ml_operator("LinearRegressor")
def linear_regressor(
    x: Tensor, *, coefficients: Floats = (), intercepts: Floats = (), targets: int, post_transform: str
) -> Tensor:
    return transform(_linear(x, coefficients, intercepts, targets), post_transform)


@ml_operator("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str,
) -> tuple[Tensor, Tensor]:
    """Two labels may share one row of coefficients, which scores the second."""
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    if len(labels) == 2 and (len(intercepts) == 1 or (not intercepts and x.shape[-1:] == (len(coefficients),))):
        return decide(labels, _linear(x, coefficients, intercepts, 1), post_transform)
    scores = _linear(x, coefficients, intercepts, len(labels))
    return best_label(labels, scores), transform(scores, post_transform)


def _similarities(x: Tensor, vectors: Array, kernel_type: str, kernel_params: Floats) -> Tensor:
    """The kernel of each row and each support vector."""
    check_choice("kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    gamma, offset, degree = check_length("kernel_params", as_array(kernel_params or (0.0,) * 3), 3).tolist()
    rows = _features(x, vectors.shape[1])
    if kernel_type == "RBF":
        # As a matrix product the distances are differences of large numbers, which f32 would lose.
        wide, points = rows.cast(F64), vectors.astype(np.float64)
        squares = (wide * wide).sum(1, keepdims=True) + table(np.square(points).sum(1))
        return exp(((matmul(wide, table(points.T * 2)) - squares) * gamma).cast(F32))
    products = matmul(rows, table(vectors.T))
    if kernel_type == "LINEAR":
        return products
    shifted = products * gamma + offset
    return tanh(shifted) if kernel_type == "SIGMOID" else power(shifted, shifted.like(degree))


@ml_operator("SVMRegressor")
def support_vector_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    n_supports: int,
    kernel_type: str,
    kernel_params: Floats = (),
    one_class: int,
    post_transform: str,
) -> Tensor:
    if n_supports:
        x = _similarities(x, _matrix("support_vectors", support_vectors, n_supports), kernel_type, kernel_params)
    score = _linear(x, coefficients, rho[:1], 1)
    return where(score > 0, score.like(1), -1) if one_class else transform(score, post_transform)


@ml_operator("SVMClassifier")
def support_vector_classifier(
    x: Tensor,
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: tuple[int, ...] = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    kernel_type: str,
    kernel_params: Floats = (),
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str,
) -> tuple[Tensor, Tensor]:
    """Each pair of classes votes. The scores are those of the pairs, or with `prob_a` the classes' probabilities."""
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    if not any(vectors_per_class):
        scores = _linear(x, coefficients, rho[:1], len(labels))
        return best_label(labels, scores), transform(scores, post_transform)
    if len(labels) < 2 or check_length("vectors_per_class", as_array(vectors_per_class), len(labels)).min() < 0:
        raise InvalidError("bad-attribute", "there must be two classes or more, and none with a negative count")
    pair_count = len(labels) * (len(labels) - 1) // 2
    offsets = table(check_length("rho", as_array(rho), pair_count))
    first, second = np.array(list(combinations(range(len(labels)), 2))).T
    vectors = _matrix("support_vectors", support_vectors, sum(vectors_per_class))
    weights = _pair_weights(
        check_length("coefficients", as_array(coefficients), (len(labels) - 1) * len(vectors)), vectors_per_class
    )
    margins = matmul(_similarities(x, vectors, kernel_type, kernel_params), table(weights)) + offsets
    winners = where(margins > 0, table(first), table(second))
    label = best_label(labels, winners.unsqueeze(1).equal(arange(len(labels), rank=2)).cast(F32).sum(2))
    if not prob_a and not prob_b:
        return label, transform(concat([-margins, margins], 1) if pair_count == 1 else margins, post_transform)
    slopes, intercepts = (
        table(check_length("prob_a and prob_b", as_array(each), pair_count)) for each in (prob_a, prob_b)
    )
    wins = clip(sigmoid(-(margins * slopes + intercepts)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    pair_of = np.zeros((len(labels), len(labels)), np.int64)
    pair_of[first, second] = pair_of[second, first] = np.arange(pair_count)
    against, rows, columns = take(wins, table(pair_of), 1), arange(len(labels), rank=2), arange(len(labels))
    return label, transform(
        couple(where(rows < columns, against, where(rows > columns, 1 - against, 0))), post_transform
    )


def _pair_weights(coefficients: Array, counts: tuple[int, ...]) -> Array:
    """A column for each pair of classes. As in libsvm, a vector has a coefficient for each class but its own."""
    rows, ends = coefficients.reshape(len(counts) - 1, -1), list(accumulate(counts, initial=0))
    pairs = list(combinations(range(len(counts)), 2))
    weights = np.zeros((ends[-1], len(pairs)), np.float32)
    for column, (first, second) in enumerate(pairs):
        for own, row in ((first, second - 1), (second, first)):
            weights[ends[own] : ends[own + 1], column] = rows[row, ends[own] : ends[own + 1]]
    return weights
