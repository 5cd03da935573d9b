"""An output whose rank depends on the run. It is computed at its highest rank, and loses leading axes as it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block
from tensorkiln.ir.types import INT64
from tensorkiln.operators.branches import Side, join_branches
from tensorkiln.primitives import Tensor, constant
from tensorkiln.primitives.graph import active_graph


@dataclass(frozen=True)
class OpenRank:
    """`rank` is a scalar, of at least `least`. The axes of `tensor` before its last `rank` have size 1."""

    tensor: Tensor
    rank: Tensor
    least: int


def join_outputs(holds: Dim, if_true: Side, if_false: Side) -> list[Any]:
    """As `join_branches`, but tensors may differ in rank."""
    ranges = [_range_of(pair) for pair in zip(if_true[1], if_false[1], strict=True)]
    joined = iter(join_branches(holds, _levelled(*if_true, ranges), _levelled(*if_false, ranges)))
    return [next(joined) if ranks is None else OpenRank(next(joined), next(joined), ranks[0]) for ranks in ranges]


def _range_of(values: Sequence[Any]) -> tuple[int, int] | None:
    """The least rank and the highest, if they differ."""
    ranks = [value.rank for value in values if isinstance(value, Tensor)]
    ranks += [rank for value in values if isinstance(value, OpenRank) for rank in (value.least, value.tensor.rank)]
    return (min(ranks), max(ranks)) if len(set(ranks)) > 1 else None


def _levelled(block: Block, values: list[Any], ranges: Sequence[tuple[int, int] | None]) -> Side:
    levelled: list[Any] = []
    with active_graph().nested(block):
        for value, ranks in zip(values, ranges, strict=True):
            if ranks is None or not isinstance(value, Tensor | OpenRank):
                levelled += [value] * (1 if ranks is None else 2)
                continue
            x, rank = (value, constant(value.rank, INT64)) if isinstance(value, Tensor) else (value.tensor, value.rank)
            levelled += [x.reshape((*[1] * (ranks[1] - x.rank), *x.shape)), rank]
    return block, levelled
