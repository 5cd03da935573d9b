"""Takes two steps of a product of bytes at once, where their 16-bit sums can be added before they are lengthened.

That saves one multiplication in four. It is exact where the weights that meet in such a sum are small, as nearly all
trained ones are. A task sorts its slab's pairs of steps by that, and its tiles take the others a step at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from tensorkiln.formats import Format
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INDEX, INT16
from tensorkiln.loops.builder import Builder, Loop
from tensorkiln.loops.memory import Buffer, Position
from tensorkiln.loops.registers import Register
from tensorkiln.targets.target import Target

# Sorting costs as much as multiplying three rows does.
LEAST_ROWS = 40
# The order lies on the stack.
MAX_STEPS = 4096
# With a root mean square above this share of a pair's most, few pairs are small in every column of a panel.
MAX_SPREAD = 0.172
_EACH_BYTE, _EACH_HALF = 0x01010101, 0x00010001


@dataclass(frozen=True)
class StepPairs:
    """For each stretch, from number `first` on, the first step of each pair, the small pairs first, and their count.

    In a small pair, the weights of each sign total at `most` so much in every 16-bit sum.
    """

    order: Buffer
    counts: Buffer
    stretch: int
    most: int
    first: Dim = 0

    @staticmethod
    def reserve(build: Builder, steps: int, stretch: int, most: int) -> StepPairs:
        return StepPairs(build.stack(INT16, steps // 2), build.stack(INT16, steps // stretch), stretch, most)

    def after(self, stretches: Dim) -> StepPairs:
        return replace(self, first=self.first + stretches)

    def sort(
        self, weights_at: Callable[[Dim], list[Register]], format: Format, target: Target, is_worth_it: Position
    ) -> None:
        """The first stretch. Unless it `is_worth_it`, no pair counts as small."""
        build, pairs = self.order.build, self.stretch // 2
        order = self.order.offset(self.first * pairs)
        with build.loop(pairs, [build.index(0)]) as loop:
            (count,), step = loop.carried, 2 * loop.index
            (is_small,) = build.branch(
                is_worth_it,
                lambda: [_are_small(weights_at(step), weights_at(step + 1), self.most, format, target)],
                lambda: [build.constant(0, BOOL)],
            )
            order[is_small.select(count, count + (pairs - 1 - loop.index))] = step
            loop.carried = [count + is_small.convert(INDEX)]
        self.counts[self.first] = loop.carried[0]

    @contextmanager
    def walk(self, carry: Sequence[Register], *, small: bool) -> Iterator[tuple[Loop, Dim]]:
        """A loop over the first stretch's small pairs, or its others, and each one's first step."""
        build, pairs, count = self.order.build, self.stretch // 2, self.counts[self.first]
        order, (start, stop) = self.order.offset(self.first * pairs), (0, count) if small else (count, pairs)
        with build.loop(pairs, carry, start=start, stop=stop, is_hot=True) as loop:
            yield loop, build.symbol(order[loop.index], self.stretch - 1)


def _are_small(
    first: Sequence[Register], second: Sequence[Register], most: int, format: Format, target: Target
) -> Register:
    totals = []
    for pair in zip(first, second, strict=True):
        # From these starts, a total that is within its bound leaves the high byte 0.
        positive, negative = (pair[0].like(x * _EACH_HALF).splat(pair[0].lanes) for x in (255 - most, most))
        for weights in pair:
            signs = weights >> 7 & _EACH_BYTE
            positive = format.short_step(signs ^ _EACH_BYTE, weights, positive, target)
            negative = format.short_step(signs, weights, negative, target)
        totals += [positive, negative]
    return (reduce(Register.__or__, totals) & ~(0xFF * _EACH_HALF)).unequal(0).lane_bits().equal(0)
