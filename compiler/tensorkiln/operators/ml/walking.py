"""Walks a forest's table for each row of features, and combines the votes of the leaves that it reaches."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F64, INDEX, INT32, INT64, UINT32, UINT64, dtype_of
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.operators.ml.attributes import table
from tensorkiln.operators.ml.forests import CHILDREN, FEATURE, FIELDS, LOW, NAN_KEY, SPAN, Forest, lay_out
from tensorkiln.primitives import Tensor, kernel, require, where
from tensorkiln.primitives.elementwise import ELEMENTWISE
from tensorkiln.primitives.evaluator import identity_of

# A step is a chain of two loads and some arithmetic, 15 cycles or so. This many trees at once fill those cycles.
_ABREAST = 8
_CYCLES_PER_STEP = 3
# A task takes its rows through each group of trees in turn, so that the group stays in cache.
_MAX_BLOCK_ROWS = 256
_MIN_TASKS = 4


@dataclass(frozen=True)
class Votes:
    """For each vote, its leaf, its target and its weight. A leaf may have any number."""

    leaves: Array
    targets: Array
    weights: Array
    leaf_count: int
    target_count: int


def _keys(x: Tensor) -> Tensor:
    """As `forests` makes them of thresholds. Adding zero turns -0.0 into 0.0."""
    signed, unsigned = (INT64, UINT64) if x.dtype is F64 else (INT32, UINT32)
    bits = (x + 0.0).bitcast(signed)
    return where(x.equal(x), bits ^ (bits >> signed.bits - 1 | signed.lowest), NAN_KEY).bitcast(unsigned)


def _by_leaf(votes: Votes, combine: str, dtype: np.dtype[np.generic]) -> tuple[Array, Array, Array]:
    """Where each leaf's votes start, and their targets and weights. Every leaf has one at least, if only a blank."""
    counted = np.flatnonzero(votes.weights != 0) if combine == "add" else np.arange(len(votes.weights))
    silent = np.flatnonzero(np.bincount(votes.leaves[counted], minlength=votes.leaf_count) == 0)
    blank = np.full(len(silent), identity_of(combine, dtype_of(dtype)))
    leaves = np.concatenate([votes.leaves[counted], silent])
    order = np.argsort(leaves, kind="stable")
    targets = np.concatenate([votes.targets[counted], np.zeros_like(silent)])
    weights = np.concatenate([votes.weights[counted], blank]).astype(dtype)
    return np.searchsorted(leaves[order], np.arange(votes.leaf_count + 1)), targets[order], weights[order]


def walk(x: Tensor, forest: Forest, votes: Votes, combine: str) -> Tensor:
    """The scores of rows of f32 or f64. Votes are combined in the order of the trees, whatever the threads."""
    rows, width = x.shape
    needed = int(forest.features.max(initial=0))
    require(dims.less(needed, width), f"the trees read feature {needed}, but the input has the shape ", x.shape)
    fillers = np.full(-len(forest.roots) % _ABREAST, ~votes.leaf_count)
    layout = lay_out(replace(forest, roots=np.concatenate([forest.roots, fillers])), x.dtype.numpy)
    starts, targets, weights = _by_leaf(replace(votes, leaf_count=votes.leaf_count + 1), combine, x.dtype.numpy)
    depths = layout.depths.reshape(-1, _ABREAST).max(1)
    block = dims.clamp(dims.ceildiv(rows, _MIN_TASKS), 1, _MAX_BLOCK_ROWS)
    merge, columns = ELEMENTWISE[f"tk.{combine}"].emit, votes.target_count

    def body(build: Builder, task: Register, keys: Buffer, records: Buffer, *memory: Buffer) -> None:
        vote_starts, vote_targets, vote_weights, scores = memory
        first, stop = task * block, ((task + 1) * block).minimum(rows)

        def cast_vote(row: Register, vote: Register) -> None:
            at = row * columns + (vote_targets[vote].convert(INDEX) if columns > 1 else 0)
            scores[at] = merge(scores[at], vote_weights[vote])

        with build.each(stop * columns, start=first * columns) as at:
            scores[at] = identity_of(combine, x.dtype)
        with build.each(len(layout.depths), step=_ABREAST) as root, build.each(stop, start=first) as row:
            for leaf in _descend(records, root, keys.offset(row * width)):
                if len(weights) == len(starts) - 1:
                    cast_vote(row, leaf)
                    continue
                with build.each(vote_starts[leaf + 1], start=vote_starts[leaf]) as vote:
                    cast_vote(row, vote)

    tables = [table(layout.records), table(starts, UINT32), table(targets, UINT32), table(weights)]
    tasks, cost = dims.ceildiv(rows, block), block * int(depths.sum() + len(depths)) * _ABREAST * _CYCLES_PER_STEP
    return kernel(body, [_keys(x), *tables], [(x.dtype, (rows, columns))], tasks=tasks, cost=cost)[0]


def _descend(records: Buffer, first_root: Register, keys: Buffer) -> list[Register]:
    """The leaves that a row reaches in a group of trees. One that arrives early stays where it is."""
    build = records.build
    places = [build.variable(first_root + tree) for tree in range(_ABREAST)]

    def step() -> Register:
        spans = []
        for place in places:
            record = records.offset(place.value * len(FIELDS))
            spans.append(record[SPAN])
            is_outside = keys[record[FEATURE]] - record[LOW] > spans[-1]
            place.value = record[CHILDREN] + is_outside.convert(records.dtype)
        return reduce(operator.and_, spans).unequal(-1)

    with build.repeat_while(step):
        pass
    return [records[place.value * len(FIELDS) + LOW].convert(INDEX) for place in places]
