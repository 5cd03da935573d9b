"""A dump as rows on a page: whole or against another, with dull stretches folded, a window at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorkiln_service.dashboard.diffs import shared_lines
from tensorkiln_service.dashboard.formats import counted

WINDOW_ROWS = 400
_CONTEXT_ROWS = 3
_ROWS_BEFORE_FOCUS = 50


class Row(NamedTuple):
    """`number` is None for a removed line. `other` is the line that this one probably replaces or gives way to."""

    kind: Literal["same", "added", "removed", "fold"]
    number: int | None
    old_number: int | None
    text: str
    other: str | None = None


@dataclass(frozen=True)
class Window:
    rows: Sequence[Row]
    start: int
    total: int

    @property
    def earlier(self) -> int | None:
        return max(self.start - WINDOW_ROWS, 0) if self.start else None

    @property
    def later(self) -> int | None:
        return self.start + WINDOW_ROWS if self.start + WINDOW_ROWS < self.total else None


def plain_rows(lines: Sequence[str]) -> list[Row]:
    return [Row("same", number, None, line) for number, line in enumerate(lines, 1)]


def diff_rows(old: Sequence[str], new: Sequence[str]) -> list[Row]:
    rows: list[Row] = []
    old_start = new_start = 0
    for before, after in [*shared_lines(old, new), (len(old), len(new))]:
        if (before, after) != (old_start, new_start):
            gone, come = old[old_start:before], new[new_start:after]
            is_paired = len(gone) == len(come)
            for at, line in enumerate(gone):
                rows.append(Row("removed", None, old_start + at + 1, line, come[at] if is_paired else None))
            for at, line in enumerate(come):
                rows.append(Row("added", new_start + at + 1, None, line, gone[at] if is_paired else None))
        if after < len(new):
            rows.append(Row("same", after + 1, before + 1, new[after]))
        old_start, new_start = before + 1, after + 1
    return rows


def fold(rows: Sequence[Row], matters: Callable[[Row], bool]) -> Iterator[Row]:
    """Keeps the rows that matter and a few around each. A fold has the number of its first line."""
    shown_until = 0
    for at in (at for at, row in enumerate(rows) if matters(row)):
        # A fold of one line would take as much room as the line.
        start = at - _CONTEXT_ROWS if at - _CONTEXT_ROWS > shown_until + 1 else shown_until
        yield from _folded(rows[shown_until:start])
        yield from rows[start : at + _CONTEXT_ROWS + 1]
        shown_until = at + _CONTEXT_ROWS + 1
    yield from _folded(rows[shown_until:])


def _folded(rows: Sequence[Row]) -> list[Row]:
    return [Row("fold", rows[0].number, None, counted(len(rows), "line"))] if rows else []


def window(rows: Sequence[Row], start: int | None, focus: int) -> Window:
    """From the row `start`, or else around the line `focus`."""
    if start is None:
        found = (at for at, row in enumerate(rows) if row.number == focus and row.kind != "fold")
        position = next(found, 0) if focus else 0
        start = position - _ROWS_BEFORE_FOCUS if position > WINDOW_ROWS - _ROWS_BEFORE_FOCUS else 0
    return Window(rows[start : start + WINDOW_ROWS], start, len(rows))
