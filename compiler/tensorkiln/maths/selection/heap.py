"""A binary heap in generated code. It sorts in n log n steps whatever the data, with no memory of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.ir.types import F32, INT32, INT64
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.maths.working_types import widen
from tensorkiln.primitives import Tensor, where


def sort_keys(x: Tensor) -> Tensor:
    """Integers in the order of `x`. The two zeros are equal, and so are all NaNs, which come last."""
    if not x.dtype.is_float:
        return x
    x = widen(x)
    whole = INT32 if x.dtype is F32 else INT64
    magnitude = abs(x).bitcast(whole)
    return where(is_nan(x), whole.highest, where(x < 0, -magnitude, magnitude))


def by_key(keys: Buffer) -> Callable[[Register, Register], Register]:
    """Ascending order, with the lower index first among equals."""

    def precedes(one: Register, other: Register) -> Register:
        left, right = keys[one], keys[other]
        return (left < right) | (left.equal(right) & (one < other))

    return precedes


@dataclass(frozen=True)
class Heap:
    """`items` are indices. The root is the one that `precedes` puts last."""

    items: Buffer
    precedes: Callable[[Register, Register], Register]

    def arrange(self, size: Register) -> None:
        parents = size >> 1
        with self.items.build.each(parents) as done:
            self._sink(self.items[parents - 1 - done], parents - 1 - done, size)

    def replace_root(self, item: Register, size: Register) -> None:
        self._sink(item, size.like(0), size)

    def pop(self, size: Register) -> Register:
        """The root. The heap is then one shorter."""
        root = self.items[0]
        self.replace_root(self.items[size - 1], size - 1)
        return root

    def sort(self, size: Register) -> None:
        """From a heap, the items in order."""
        with self.items.build.each(size - 1) as done:
            self.items[size - 1 - done] = self.pop(size - done)

    def _sink(self, item: Register, start: Register, size: Register) -> None:
        build, items = self.items.build, self.items
        hole, end = build.variable(start), build.variable(size)
        with build.repeat_while(lambda: 2 * hole.value + 1 < end.value):
            left = 2 * hole.value + 1
            right = (left + 1).minimum(size - 1)
            child = self.precedes(items[left], items[right]).select(right, left)
            later = items[child]
            sinks = self.precedes(item, later)
            items[hole.value] = later
            hole.value, end.value = sinks.select(child, hole.value), sinks.select(size, 0)
        items[hole.value] = item
