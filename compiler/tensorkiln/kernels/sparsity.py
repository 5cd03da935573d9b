"""Skips the steps of a product's depth at which all the rows of a register tile are zero.

After a ReLU, a trained network's neighbouring pixels are zero together in a third of the channels, or more. Each tile
lists its other steps, a stretch of the depth at a time. The lists then serve every panel that the block meets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import DTYPES, INT16, TensorType
from tensorkiln.loops.builder import Builder, Loop
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register

# A stretch ends in a branch that cannot be predicted, so a short one does not pay.
SHORTEST_STRETCH = 32
# The lists lie on the stack, two bytes to a step.
MAX_LISTED_STEPS = 80 << 10
# Following a list costs up to a tenth more for each step.
_WORTH_WALKING = 0.9
# After a stretch that is not worth it, this many are taken to be alike, unseen.
_UNSEEN = 5
_BYTE = 8
# For each byte, the places of its set bits first. Only AVX-512 has an instruction for this.
_SET_BITS = Elements.of(
    np.array([sorted(range(_BYTE), key=lambda bit: not byte >> bit & 1) for byte in range(1 << _BYTE)], np.int16),
    TensorType(INT16, (1 << _BYTE, _BYTE)),
)


@dataclass(frozen=True)
class StepLists:
    """For each stretch, from number `first` on, its steps and their count."""

    steps: Buffer
    counts: Buffer
    unseen: Buffer
    stretch: int
    first: Dim = 0

    @staticmethod
    def reserve(build: Builder, steps: int, stretch: int) -> StepLists:
        # Not a `Variable`, for which LLVM would run a further pass over every kernel.
        counts = build.stack(INT16, steps // stretch + 1)
        counts[0] = 0
        return StepLists(build.stack(INT16, steps), counts.offset(1), counts, stretch)

    def after(self, stretches: Dim) -> StepLists:
        return replace(self, first=self.first + stretches)

    def fill(self, source: Buffer, rows: Sequence[Dim], lanes: int) -> None:
        """Lists the first stretch, which starts at the positions `rows`."""
        self.counts[self.first] = self.stretch
        self.unseen[0] -= 1
        with source.build.when(self.unseen[0] < 0):
            self._list(source, rows, lanes)
            self.unseen[0] = self.is_nearly_full().convert(INT16) * _UNSEEN

    def _list(self, source: Buffer, rows: Sequence[Dim], lanes: int) -> None:
        """Step 0 is listed if no other is."""
        build, bits = source.build, DTYPES[f"i{source.dtype.bits}"]
        steps = self.steps.offset(self.first * self.stretch)
        table, part = build.weights(_SET_BITS, INT16), min(lanes, _BYTE)
        with build.loop(self.stretch // lanes, [build.index(0), build.constant(0, INT16, part)]) as loop:
            count, first = loop.carried
            vectors = (source.load(row + loop.index * lanes, lanes).bitcast(bits) for row in rows)
            needed = reduce(Register.__or__, vectors).unequal(0).lane_bits()
            for lane in range(0, lanes, part):
                byte = needed >> lane & 0xFF
                steps.store(count, table.load(byte * _BYTE, part) + first)
                count, first = count + byte.apply("math.ctpop"), first + part
            loop.carried = [count, first]
        with build.when(loop.carried[0].equal(0)):
            steps[0] = 0
        self.counts[self.first] = loop.carried[0].maximum(1).convert(INT16)

    def count(self) -> Register:
        return self.counts[self.first]

    def is_nearly_full(self) -> Register:
        return self.count() > int(self.stretch * _WORTH_WALKING)

    @contextmanager
    def walk(self, carry: Sequence[Register]) -> Iterator[Loop]:
        """A loop whose index takes each listed step of the first stretch, in order."""
        build, steps = self.steps.build, self.steps.offset(self.first * self.stretch)
        with build.loop(self.stretch, carry, stop=self.count(), always_runs=True, is_hot=True) as loop:
            loop.index = build.symbol(steps[loop.index], self.stretch)
            yield loop
