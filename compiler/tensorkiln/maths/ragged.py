"""Sequences of different lengths, laid end to end."""

from __future__ import annotations

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, arange, as_size, maximum, replace_at, require, take, where


class Ragged:
    """`offsets` holds where each sequence starts among `total` tokens, and then where the last ends."""

    def __init__(self, offsets: Tensor, total: Dim, longest: Dim | None = None) -> None:
        check_rank(offsets, 1, "the sequences' offsets")
        self.batch, self.total = as_size(offsets.count - 1, "the number of sequences"), total
        offsets = offsets.cast(INT64)
        self.starts, self._ends = (offsets.slice(0, at, self.batch) for at in (0, 1))
        self.lengths = self._ends - self.starts
        self.longest = as_size(maximum(self.lengths.max(), 0).dim()) if longest is None else longest
        misfits = ((self.lengths < 0) | (self.lengths > self.longest)).max()
        spans = offsets.pick(0, 0).equal(0) & offsets.pick(0, self.batch).equal(total)
        require((spans & ~misfits).dim(), "the sequences' offsets must rise from 0 to ", total)

    def is_token(self, rank: int) -> Tensor:
        """Which places of a padded tensor of this rank are in use."""
        return arange(self.longest, axis=1, rank=rank) < self.lengths.reshape((self.batch, *(1,) * (rank - 1)))

    def padded(self, x: Tensor) -> Tensor:
        """From (total, ...) to (batch, longest, ...), with zeros after each sequence."""
        check_rank(x, 1, or_more=True)
        places = self.starts.unsqueeze(1) + arange(self.longest)
        return where(self.is_token(x.rank + 1), take(x.conform((self.total, *x.shape[1:])), places, 0), 0)

    def packed(self, x: Tensor) -> Tensor:
        """The other way."""
        token = arange(self.total)
        owner = (self._ends <= token.unsqueeze(1)).cast(INT64).sum(1)
        rows = x.reshape((self.batch * self.longest, *x.shape[2:]))
        return take(rows, owner * self.longest + token - take(self.starts, owner, 0), 0)


def runs_from(x: Tensor, starts: Tensor, length: Dim) -> Tensor:
    """From (batch, positions, ...), `length` positions from each sequence's start."""
    places = starts.reshape((x.shape[0], *(1,) * (x.rank - 1))) + arange(length, axis=1, rank=x.rank)
    return x.at(replace_at(x.shape, 1, length), lambda index: replace_at(index, 1, places))
