"""Decision trees as one table, in which every kind of split is the same test.

A feature becomes an unsigned key that is ordered as the number is, with NaN as 0. A split then asks whether the key
lies in a range, which may wrap around: `key - low <= span`. So the walk has no branch that depends on data.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Array

# The fields of a record. The children of a split are neighbours: the first is taken when the key is in range.
FEATURE, CHILDREN, LOW, SPAN = FIELDS = range(4)
NAN_KEY = 0


class Mode(IntEnum):
    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass(frozen=True)
class Forest:
    """Arrays with an entry for each split. A root or a child is the number of a split, or `~number` for a leaf."""

    roots: Array
    features: Array
    modes: Array
    thresholds: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array
    # For each split of the mode BRANCH_MEMBER, in order.
    members: tuple[Array, ...] = ()


@dataclass(frozen=True)
class Layout:
    """`records` starts with the roots. A leaf is its own child, has the largest span, and holds its number in `LOW`."""

    records: Array
    depths: Array


def _keys(numbers: Array) -> Array:
    signed = (numbers + 0).view(f"i{numbers.itemsize}")
    flipped = signed ^ (signed >> 8 * numbers.itemsize - 1 | np.iinfo(signed.dtype).min)
    return np.where(np.isnan(numbers), NAN_KEY, flipped).view(f"u{numbers.itemsize}")


def lay_out(forest: Forest, dtype: np.dtype[Any]) -> Layout:
    """`dtype` is the float that features are compared as."""
    features, low, span, inside, outside = _as_ranges(forest, dtype)
    held = np.concatenate([forest.roots, np.stack([inside, outside], 1).ravel()])
    splits, is_leaf = np.maximum(held, 0), held < 0
    records = np.empty((len(held), len(FIELDS)), low.dtype)
    records[is_leaf] = 0, 0, 0, np.iinfo(low.dtype).max
    records[is_leaf, CHILDREN], records[is_leaf, LOW] = np.flatnonzero(is_leaf), ~held[is_leaf]
    splits = splits[~is_leaf]
    for field, values in ((FEATURE, features[splits]), (LOW, low[splits]), (SPAN, span[splits])):
        records[~is_leaf, field] = values
    records[~is_leaf, CHILDREN] = len(forest.roots) + 2 * splits
    return Layout(records, _heights(inside, outside)[np.maximum(forest.roots, -1)])


def _as_ranges(forest: Forest, dtype: np.dtype[Any]) -> list[Array]:
    """For each split: its feature, its range's start and span, and its children for keys inside and outside."""
    modes, thresholds = forest.modes, forest.thresholds.astype(dtype)
    key = _keys(thresholds)
    # No number is below, above or equal to a threshold of NaN. Its range ends at 1, which is no number's key.
    is_void = np.isnan(thresholds)
    is_swapped = (modes == Mode.BRANCH_NEQ) | (np.isin(modes, (Mode.BRANCH_GTE, Mode.BRANCH_GT)) & ~is_void)
    inside, outside = np.where(is_swapped, [forest.if_false, forest.if_true], [forest.if_true, forest.if_false])
    nan_is_inside = forest.nan_is_true != is_swapped
    is_point = np.isin(modes, (Mode.BRANCH_EQ, Mode.BRANCH_NEQ)) & ~is_void
    is_strict = np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE))
    low = np.where(is_point, key, ~nan_is_inside)
    high = np.where(is_void, 1, key - is_strict)
    sets = dict(zip(np.flatnonzero(modes == Mode.BRANCH_MEMBER).tolist(), forest.members, strict=True))
    sets |= {split: thresholds[[split]] for split in np.flatnonzero(is_point & nan_is_inside).tolist()}
    columns, added = [forest.features.copy(), low, high - low, inside, outside], []

    def search(split: int, keys: list[int]) -> tuple[int, ...]:
        """A split that starts a bisection of `keys`, whose other splits are added."""
        if len(keys) == 1:
            return int(forest.features[split]), keys[0], 0, int(inside[split]), int(outside[split])
        half = len(keys) // 2
        added.extend([search(split, keys[:half]), search(split, keys[half:])])
        return int(forest.features[split]), 0, keys[half - 1], len(modes) + len(added) - 2, len(modes) + len(added) - 1

    for split, members in sets.items():
        keys = {*_keys(members.astype(dtype)).tolist(), *[NAN_KEY] * int(nan_is_inside[split])}
        for column, entry in zip(columns, search(split, sorted(keys) or [1]), strict=True):
            column[split] = entry
    return [
        np.concatenate([column, np.array([split[at] for split in added], column.dtype)])
        for at, column in enumerate(columns)
    ]


def _heights(*children: Array) -> Array:
    """The most steps from each split to a leaf, and then 0 for a leaf."""
    count = len(children[0])
    below = np.maximum(np.stack(children), -1)
    waiting = np.bincount(below[below >= 0], minlength=count)
    levels = [np.flatnonzero(waiting == 0)]
    while levels[-1].size:
        reached = below[:, levels[-1]]
        splits, arrivals = np.unique(reached[reached >= 0], return_counts=True)
        waiting[splits] -= arrivals
        levels.append(splits[waiting[splits] == 0])
    if waiting.any():
        raise InvalidError("bad-attribute", "the branches of a tree form a cycle")
    heights = np.zeros(count + 1, np.int64)
    for level in reversed(levels):
        heights[level] = heights[below[:, level]].max(0) + 1
    return heights
