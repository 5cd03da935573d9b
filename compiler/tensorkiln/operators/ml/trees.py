"""The three tree ensembles, read from their attributes into one form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F32, F64
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.ml.attributes import as_array, as_rows, check_length, check_range, ml_operator, one_of, table
from tensorkiln.operators.ml.forests import Forest, Mode
from tensorkiln.operators.ml.scores import TRANSFORMS, best_label, decide, transform
from tensorkiln.operators.ml.walking import Votes, walk
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import Tensor, where

Attributes = Mapping[str, Any]

# In the order of TreeEnsemble's codes.
_COMBINERS = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_LEAF = -1
_MODES = {"LEAF": _LEAF, **{mode.name: mode.value for mode in Mode if mode is not Mode.BRANCH_MEMBER}}
_MAX_ID = 2**31


def _column(attributes: Attributes, name: str, *lengths: int) -> Array:
    """An attribute, or its form as a tensor."""
    return check_length(name, as_array(attributes.get(name) or attributes.get(f"{name}_as_tensor")), *lengths)


def _nan_is_true(attributes: Attributes, count: int) -> Array:
    flags = _column(attributes, "nodes_missing_value_tracks_true", 0, count)
    return flags.astype(bool) if flags.size else np.zeros(count, bool)


def _read_by_ids(attributes: Attributes, prefix: str, target_count: int) -> tuple[Forest, Votes]:
    """The older form, which lists leaves among the nodes, and names each by the ids of its tree and itself."""
    count, vote_count = len(attributes.get("nodes_treeids", ())), len(attributes.get(f"{prefix}_ids", ()))
    for mode in set(attributes.get("nodes_modes", ())):
        check_choice("nodes_modes", mode, _MODES)
    modes = check_length("nodes_modes", np.array([_MODES[mode] for mode in attributes.get("nodes_modes", ())]), count)
    if not count:
        raise InvalidError("bad-attribute", "there are no trees")
    is_split = modes != _LEAF
    numbers = np.where(is_split, np.cumsum(is_split) - 1, ~(np.cumsum(~is_split) - 1))

    def ids(trees: str, nodes: str, length: int, chosen: Array | slice = slice(None)) -> Array:
        tree, node = (check_range(name, _column(attributes, name, length)[chosen], _MAX_ID) for name in (trees, nodes))
        return np.asarray(tree * _MAX_ID + node)

    known, places = np.unique(ids("nodes_treeids", "nodes_nodeids", count), return_index=True)
    if len(known) < count:
        raise InvalidError("bad-attribute", "two nodes of one tree have the same id")

    def resolve(wanted: Array) -> Array:
        found = np.minimum(np.searchsorted(known, wanted), count - 1)
        if (missing := wanted[known[found] != wanted]).size:
            raise InvalidError("bad-attribute", f"tree {missing[0] // _MAX_ID} has no node {missing[0] % _MAX_ID}")
        return np.take(numbers, places[found])

    forest = Forest(
        roots=numbers[np.sort(np.unique(_column(attributes, "nodes_treeids", count), return_index=True)[1])],
        features=check_range("nodes_featureids", _column(attributes, "nodes_featureids", count)[is_split], _MAX_ID),
        modes=modes[is_split],
        thresholds=_column(attributes, "nodes_values", count)[is_split],
        nan_is_true=_nan_is_true(attributes, count)[is_split],
        if_true=resolve(ids("nodes_treeids", "nodes_truenodeids", count, is_split)),
        if_false=resolve(ids("nodes_treeids", "nodes_falsenodeids", count, is_split)),
    )
    voters = resolve(ids(f"{prefix}_treeids", f"{prefix}_nodeids", vote_count))
    targets = check_range(f"{prefix}_ids", _column(attributes, f"{prefix}_ids", vote_count), target_count)
    weights, at_leaf = _column(attributes, f"{prefix}_weights", vote_count), voters < 0
    return forest, Votes(~voters[at_leaf], targets[at_leaf], weights[at_leaf], int(np.sum(~is_split)), target_count)


def _read_by_positions(attributes: Attributes, target_count: int) -> tuple[Forest, Votes]:
    count, leaves = len(attributes["nodes_featureids"]), len(attributes["leaf_targetids"])

    def children(side: str) -> Array:
        name = f"nodes_{side}nodeids"
        numbers, is_leaf = _column(attributes, name, count), _column(attributes, f"nodes_{side}leafs", count) != 0
        check_range(name, numbers[is_leaf], leaves)
        check_range(name, numbers[~is_leaf], count)
        return np.where(is_leaf, ~numbers, numbers)

    modes = check_range("nodes_modes", _column(attributes, "nodes_modes", count).astype(np.int64), len(Mode))
    listed, set_count = (
        as_array(attributes.get("membership_values")).astype(np.float64),
        np.sum(modes == Mode.BRANCH_MEMBER),
    )
    members = [part[~np.isnan(part)] for part in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    if len(members) < set_count:
        raise InvalidError("bad-attribute", f"membership_values holds {len(members)} sets, for {set_count} nodes")
    forest = Forest(
        roots=check_range("tree_roots", one_of(tree_roots=attributes["tree_roots"]), count),
        features=check_range("nodes_featureids", _column(attributes, "nodes_featureids", count), _MAX_ID),
        modes=modes,
        thresholds=_column(attributes, "nodes_splits", count),
        nan_is_true=_nan_is_true(attributes, count),
        if_true=children("true"),
        if_false=children("false"),
        members=tuple(members[:set_count]),
    )
    targets = check_range("leaf_targetids", _column(attributes, "leaf_targetids", leaves), target_count)
    return forest, Votes(np.arange(leaves), targets, _column(attributes, "leaf_weights", leaves), leaves, target_count)


def _aggregate(x: Tensor, forest: Forest, votes: Votes, function: str) -> Tensor:
    check_choice("aggregate_function", function, _COMBINERS)
    is_wide = x.dtype is F64 or any(numbers.dtype == np.float64 for numbers in (forest.thresholds, votes.weights))
    scores = walk(as_rows(x).cast(F64 if is_wide else F32), forest, votes, _COMBINERS[function])
    if function in ("MIN", "MAX"):
        return where(scores.equal(scores.dtype.highest if function == "MIN" else scores.dtype.lowest), 0, scores)
    return scores / len(forest.roots) if function == "AVERAGE" else scores


def _target_count(attributes: Attributes, name: str) -> int:
    count: int = attributes.get("n_targets", max(attributes.get(name, ()), default=0) + 1)
    if not 0 < count < _MAX_ID:
        raise InvalidError("bad-attribute", f"there cannot be {count} targets")
    return count


@ml_operator("TreeEnsemble", since=5)
def tree_ensemble(x: Tensor, *, aggregate_function: int, post_transform: int, node: Node) -> Tensor:
    check_choice("aggregate_function", aggregate_function, range(len(_COMBINERS)))
    check_choice("post_transform", post_transform, range(len(TRANSFORMS)))
    forest, votes = _read_by_positions(node.attributes, _target_count(node.attributes, "leaf_targetids"))
    scores = _aggregate(x, forest, votes, list(_COMBINERS)[aggregate_function])
    return transform(scores, TRANSFORMS[post_transform]).cast(x.dtype)


@ml_operator("TreeEnsembleRegressor")
def tree_regressor(x: Tensor, *, aggregate_function: str, post_transform: str, node: Node) -> Tensor:
    count = _target_count(node.attributes, "target_ids")
    scores = _aggregate(x, *_read_by_ids(node.attributes, "target", count), aggregate_function)
    bases = _column(node.attributes, "base_values", 0, 1, count)
    return transform(scores + table(bases, scores.dtype) if bases.size else scores, post_transform).cast(F32)


@ml_operator("TreeEnsembleClassifier")
def tree_classifier(
    x: Tensor,
    *,
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str,
    node: Node,
) -> tuple[Tensor, Tensor]:
    """If there are two labels and all votes go to class 0, they score the second.

    That score is a probability if no weight is negative and there is no `post_transform`, and otherwise a margin.
    If all go to class 1, as in ONNX Runtime, it wins above 0.5 if no weight is negative and otherwise above 0, and a
    single base value is ignored. Two base values are added, where ONNX Runtime would drop the votes.
    """
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    forest, votes = _read_by_ids(node.attributes, "class", len(labels))
    bases = _column(node.attributes, "base_values", 0, 1, len(labels))
    is_binary = len(labels) == 2 and not votes.targets.any()
    if is_binary:
        votes, bases = replace(votes, target_count=1), bases[:1]
    only_second = len(labels) == 2 and not is_binary and bool(votes.targets.all())
    bases = bases[:0] if only_second and bases.size == 1 else bases
    is_positive = bool((votes.weights >= 0).all())
    scores = _aggregate(x, forest, votes, "SUM")
    scores = scores + table(bases, scores.dtype) if bases.size else scores
    if is_binary:
        is_probability = is_positive and post_transform in ("NONE", "PROBIT")
        return decide(labels, scores, post_transform, is_probability=is_probability)
    ranked = scores + table(np.array([0.5, 0]), scores.dtype) if only_second and is_positive else scores
    return best_label(labels, ranked), transform(scores, post_transform).cast(F32)
