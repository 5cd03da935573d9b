"""Searches for the fewest, and earliest, nodes of a model that still fail."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorkiln.driver.children import Stage, announce
from tensorkiln.ir.operations import Operation
from tensorkiln.triage.blame.dissection import Cut, Dissection
from tensorkiln.triage.blame.specimens import Specimen

# Of a cut's outputs, this many are tried alone.
_MAX_SINGLE_OUTPUTS = 8


def narrow(
    dissection: Dissection, fails: Callable[[Specimen], bool], deadline: float, suspects: Sequence[Operation] = ()
) -> Specimen | None:
    """The smallest failing cut found by the `deadline`, on `time.monotonic`. None if no cut fails, not even the whole.

    Each step of halving compiles half as much as the one before, so the search costs about two compilations.
    """
    search = _Search(dissection, fails, deadline)
    for is_static in (True, False) if dissection.has_all_values else (False,):
        search.cut = Cut(dissection.nodes, is_static)
        if search.attempt(suspects) or search.halve() or search.attempt(search.cut.nodes):
            while search.halve() or search.close_in():
                pass
            search.thin_out()
            search.keep_one_output()
            return search.failing
    return None


class _Search:
    cut: Cut

    def __init__(self, dissection: Dissection, fails: Callable[[Specimen], bool], deadline: float) -> None:
        self._dissection, self._fails, self._deadline = dissection, fails, deadline
        self._tried: set[Cut] = set()
        self.failing: Specimen | None = None

    def attempt(self, nodes: Sequence[Operation]) -> bool:
        """Takes these nodes for the cut if they fail."""
        return self._attempt(replace(self.cut, nodes=tuple(nodes)))

    def halve(self) -> bool:
        nodes, middle = self.cut.nodes, len(self.cut.nodes) // 2
        return middle > 0 and (self.attempt(nodes[:middle]) or self.attempt(nodes[middle:]))

    def close_in(self) -> bool:
        """Neither half fails, so the fault needs nodes on both sides of the middle."""
        nodes, middle = self.cut.nodes, len(self.cut.nodes) // 2
        reaches = (1 << power for power in range(middle.bit_length()))
        windows = (nodes[middle - reach : middle + reach] for reach in reaches)
        return any(len(window) < len(nodes) and self.attempt(window) for window in windows)

    def thin_out(self) -> None:
        """Drops ever shorter runs of nodes, the last first."""
        length = len(self.cut.nodes) // 2
        while length:
            before = len(self.cut.nodes)
            for end in range(before, 0, -length):
                self.attempt(self.cut.nodes[: max(end - length, 0)] + self.cut.nodes[end:])
            if length > 1 or len(self.cut.nodes) == before:
                length //= 2

    def keep_one_output(self) -> None:
        outputs = self._dissection.outputs_of(self.cut)
        for output in outputs[:_MAX_SINGLE_OUTPUTS] if len(outputs) > 1 else ():
            if self._attempt(self._dissection.leading_to(output, self.cut)):
                return

    def _attempt(self, cut: Cut) -> bool:
        if not cut.nodes or cut in self._tried or time.monotonic() > self._deadline:
            return False
        self._tried.add(cut)
        announce(Stage(f"{len(self.cut.nodes)} of {len(self._dissection.nodes)} nodes left"))
        specimen = self._dissection.specimen(cut)
        if specimen is None or not self._fails(specimen):
            return False
        self.cut, self.failing = cut, specimen
        return True
