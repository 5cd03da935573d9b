"""What the pass viewer shows of one step, for the choices in its address."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from tensorkiln_service.dashboard.following import sources
from tensorkiln_service.dashboard.listings import Rows, Stretch, Window
from tensorkiln_service.dashboard.steps import MAX_TEXT_BYTES, Steps, Stop
from tensorkiln_service.parameters import PlainText
from tensorkiln_workers.diffs import MAX_DIFF_LINES
from tensorkiln_workers.views import Origin

View = Literal["changes", "whole", "node"]


class Choice(BaseModel):
    """`against` is another job, and `line` the number of the line that was linked to.

    `hit` counts the lines that hold `find`, from 1. A window begins at the row `start`, or ends before the row `end`.
    """

    step: str = ""
    view: View | None = None
    node: str = ""
    find: str = ""
    hit: int = Field(0, ge=0)
    against: PlainText = ""
    line: int = Field(0, ge=0)
    start: int | None = Field(None, ge=0)
    end: int | None = Field(None, ge=0)


@dataclass(frozen=True)
class Search:
    """Of the `count` lines that match, the page is at the `current` one, from 1."""

    pattern: re.Pattern[str]
    count: int
    current: int


@dataclass(frozen=True)
class Listing:
    """`view` is the one that could be given. `changes` counts the added and the removed lines."""

    window: Window
    view: View
    lines: int
    changes: tuple[int, int] | None
    is_too_long_to_compare: bool
    traced: set[int]
    sources: dict[int, Origin]
    search: Search | None


def view_stop(steps: Steps, stop: Stop, choice: Choice, stretches: Sequence[range] | None) -> Listing | None:
    """`stretches` are the lines of the node that is followed, if one is. None for a text that is too large."""
    step, base, follows = stop.step, stop.base, stretches is not None
    if step.file.size > MAX_TEXT_BYTES:
        return None
    lines = steps.lines(step)
    # The spans are the word of the job's child, so they are kept within the text.
    numbers = range(len(lines) + 1)
    traced = {number for stretch in stretches or () for number in numbers[stretch.start : stretch.stop]}
    wanted = choice.view or ("whole" if follows and not choice.against else "changes")
    wants_diff = base is not None and wanted == "changes"
    old = steps.lines(base) if base and wants_diff and base.file.size <= MAX_TEXT_BYTES else None
    view: View
    if base and old is not None and max(len(old), len(lines)) <= MAX_DIFF_LINES:
        shared = (0, 0, len(lines)) if steps.is_same(base, step) else steps.shared(base, step)
        view, rows = "changes", Rows(lines, old, shared)
        changes = rows.count_changes()
    else:
        view, rows, changes = "node" if wanted == "node" and follows else "whole", Rows(lines), None
    focus, search, kept = rows.position_of(choice.line), None, None
    linked = focus
    if choice.find:
        pattern = _pattern_of(choice.find)
        hits = [at for at, text in enumerate(rows.texts()) if pattern.search(text)]
        search = Search(pattern, len(hits), min(choice.hit or bisect_left(hits, focus or 0) + 1, len(hits)))
        focus = hits[search.current - 1] if hits and (choice.hit or focus is None) else focus
        kept = _each_alone([*hits, linked])
    elif view != "whole":
        kept = [*rows.edits(), *_each_alone([*map(rows.position_of, traced), focus])]
    if focus is None and stretches:
        # A node's longest stretch is its kernel. The others declare or call it.
        focus = rows.position_of(max(stretches, key=len).start)
    window = rows.window(kept, focus, choice.start, choice.end)
    origins = sources(steps, step, [row.number for row in window.rows if row.number])
    return Listing(window, view, len(lines), changes, wants_diff and changes is None, traced, origins, search)


def _each_alone(positions: Iterable[int | None]) -> list[Stretch]:
    return [(at, at + 1) for at in positions if at is not None]


def _pattern_of(typed: str) -> re.Pattern[str]:
    """A space also finds the tabs of assembly. A run of spaces is tried only from its start, in linear time."""
    return re.compile(r"(?<!\s)\s++".join(map(re.escape, re.split(r"\s+", typed))), re.IGNORECASE)
