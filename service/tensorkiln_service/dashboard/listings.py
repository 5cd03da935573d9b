"""A dump as rows on a page: whole or against another, with dull stretches folded, a window at a time."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Literal, NamedTuple

from tensorkiln_service.dashboard.formats import counted

# A first row, and the one after the last.
Stretch = tuple[int, int]

WINDOW_ROWS = 200
_CONTEXT_ROWS = 3
_ROWS_BEFORE_FOCUS = 30
_COLUMNS, _FOCUS_COLUMNS = 500, 20_000


class Row(NamedTuple):
    """`number` is None for a removed line. `other` is the line that this one probably replaces or gives way to."""

    kind: Literal["same", "added", "removed", "fold"]
    number: int | None
    old_number: int | None
    text: str
    other: str | None = None
    is_focus: bool = False

    def cut(self, sought: re.Pattern[str] | None) -> slice:
        """What is shown of a long line: its start, or else the part with the first hit."""
        columns = _FOCUS_COLUMNS if self.is_focus else _COLUMNS
        hit = sought.search(self.text) if sought else None
        start = max(hit.start() - _COLUMNS // 10, 0) if hit and hit.end() > _COLUMNS else 0
        return slice(start, start + columns)


@dataclass(frozen=True)
class Window:
    """`earlier` is where the window before this one ends, and `later` where the next starts."""

    rows: Sequence[Row]
    earlier: int | None
    later: int | None


class Rows:
    """Of a long text only a window is shown, so a row is not made until `row` is asked for it."""

    def __init__(self, new: Sequence[str], old: Sequence[str] = (), shared: Sequence[int] | None = None):
        """`shared` is as `shared_blocks` gives it."""
        self._new, self._old = new, old
        # A block is the lines that went, those that came, and the shared ones after both. Of each, this has the
        # first row, the first old and new line from 0, and how many went and came.
        self._blocks, self._count = [(0, 0, 0, 0, 0)], len(new)
        if shared is None:
            return
        self._blocks = []
        old_count, new_count, start, old_end, new_end = len(old), len(new), 0, 0, 0
        for before, after, length in zip(shared[::3], shared[1::3], shared[2::3], strict=False):
            # The blocks may be the word of the job's child, so they are kept within the texts.
            if old_end <= before < before + length <= old_count and new_end <= after < after + length <= new_count:
                self._blocks.append((start, old_end, new_end, went := before - old_end, came := after - new_end))
                start, old_end, new_end = start + went + came + length, before + length, after + length
        self._blocks.append((start, old_end, new_end, went := old_count - old_end, came := new_count - new_end))
        self._count = start + went + came

    def count_changes(self) -> tuple[int, int]:
        """The lines that came, and those that went."""
        return self._count - len(self._old), self._count - len(self._new)

    def edits(self) -> Iterator[Stretch]:
        return ((start, start + went + came) for start, _, _, went, came in self._blocks if went or came)

    def texts(self) -> Iterator[str]:
        old, new, done = list(self._old), iter(self._new), 0
        for _, old_start, new_start, went, _ in self._blocks:
            yield from islice(new, new_start - done)
            yield from old[old_start : old_start + went]
            done = new_start
        yield from new

    def position_of(self, number: int) -> int | None:
        if not 0 < number <= len(self._new):
            return None
        start, _, new_start, went, _ = self._blocks[bisect_right(self._blocks, number - 1, key=itemgetter(2)) - 1]
        return start + went + number - 1 - new_start

    def row(self, at: int | range, focus: int | None) -> Row:
        """A range is a fold, which has the number of its first line."""
        if isinstance(at, range):
            return Row("fold", self.row(at.start, None).number, None, counted(len(at), "line"))
        start, old, new, went, came = self._blocks[bisect_right(self._blocks, at, key=itemgetter(0)) - 1]
        old, new, is_swap = old + at - start, new + at - start - went, went == came
        if at < start + went:
            return Row(
                "removed", None, old + 1, self._old[old], self._new[new + went] if is_swap else None, at == focus
            )
        if at < start + went + came:
            return Row("added", new + 1, None, self._new[new], self._old[old - came] if is_swap else None, at == focus)
        return Row("same", new + 1, old - came + 1, self._new[new], None, at == focus)

    def window(
        self,
        wanted: Iterable[Stretch] | None,
        focus: int | None = None,
        start: int | None = None,
        end: int | None = None,
    ) -> Window:
        """Of the `wanted` rows, or of all. It begins at `start`, ends before `end`, or else holds the row `focus`."""
        shown: Sequence[int | range] = range(self._count) if wanted is None else _folded(wanted, self._count)
        if end is not None:
            start = max(end - WINDOW_ROWS, 0)
        elif start is None:
            position = shown.index(focus) if focus is not None and focus in shown else 0
            start = position - _ROWS_BEFORE_FOCUS if position > WINDOW_ROWS - _ROWS_BEFORE_FOCUS else 0
        end = start + WINDOW_ROWS if end is None else end
        rows = [self.row(at, focus) for at in shown[start:end]]
        return Window(rows, start or None, end if end < len(shown) else None)


def _folded(wanted: Iterable[Stretch], count: int) -> list[int | range]:
    """The wanted rows and a few around each, with a range for each stretch between."""
    shown: list[int | range] = []
    start = reached = 0
    for first, end in sorted(wanted):
        # A fold of one line would take as much room as the line.
        if first - _CONTEXT_ROWS > reached + 1:
            shown += range(start, reached)
            shown.append(range(reached, start := first - _CONTEXT_ROWS))
        reached = max(reached, end + _CONTEXT_ROWS)
    shown += range(start, min(reached, count))
    if reached < count:
        shown.append(range(reached, count))
    return shown
