"""While a product's tiles work on one slab of weights, they ask for the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INDEX, UINT32
from tensorkiln.kernels.planning_sizes import CACHE_LINE
from tensorkiln.kernels.sparsity import StepLists
from tensorkiln.loops.builder import Loop
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register

# A block whose size is not known prefetches often enough for this many tiles. The processor fetches what fewer leave.
_LIKELY_TILES = 6


@dataclass(frozen=True)
class Coming:
    """The weights to prefetch start at `first` in `memory`. They lie in so many `streams`, so far `apart`."""

    memory: Buffer
    first: Dim
    per_step: int
    streams: int = 1
    apart: Dim = 0

    @property
    def line(self) -> int:
        return CACHE_LINE // self.memory.dtype.size


@dataclass(frozen=True)
class Prefetcher:
    """For tile `number` of the `block_tiles` that share the work, in a slab of so many `steps`."""

    coming: Coming
    number: Dim
    block_tiles: Dim
    steps: Dim
    may_be_alone: bool

    def for_steps(self, step: Dim, count: int) -> None:
        coming = self.coming
        if self.may_be_alone:
            for stream, offset in product(range(coming.streams), range(0, coming.per_step * count, coming.line)):
                first = coming.first + stream * coming.apart
                coming.memory.prefetch(first + step * coming.per_step + offset, is_imminent=True)
        else:
            share = self._share()
            likely = share if isinstance(share, int) else -(-coming.per_step * coming.streams // _LIKELY_TILES)
            for offset in range(0, likely * count, coming.line):
                coming.memory.prefetch(self._position(step, share) + offset)

    @contextmanager
    def walk(self, lists: StepLists, first_step: Dim, carry: Sequence[Register]) -> Iterator[Loop]:
        """The lists' own loop. However few its steps, it prefetches as much as the whole stretch would."""
        share, build, line = self._share(), self.coming.memory.build, self.coming.line
        memory, total = self.coming.memory.offset(self._position(first_step, share)), share * lists.stretch
        even = build.register(total, UINT32).apply("arith.divui", lists.count().convert(UINT32))
        with lists.walk([build.index(0), *carry]) as loop:
            done, *carried = loop.carried
            memory.prefetch(done)
            yield (seen := Loop(loop.index, carried))
            loop.carried = [done + even.minimum(line).convert(INDEX), *seen.carried]
        done, *seen.carried = loop.carried
        with build.each(total, start=done, step=line) as position:
            memory.prefetch(position)

    def _share(self) -> Dim:
        """How many elements the tile asks for at each step. The tiles take the streams in turn."""
        coming, build = self.coming, self.coming.memory.build
        share = dims.ceildiv(coming.per_step, dims.maximum(self.block_tiles // coming.streams, 1))
        return share if isinstance(share, int) else build.symbol(build.index(share), coming.per_step + 1)

    def _position(self, step: Dim, share: Dim) -> Dim:
        turn, stream = self.number // self.coming.streams, self.number % self.coming.streams
        return self.coming.first + stream * self.coming.apart + (turn * self.steps + step) * share
