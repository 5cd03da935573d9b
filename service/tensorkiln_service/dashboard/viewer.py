"""What the pass viewer shows of one step, for the choices in its address."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from tensorkiln_service.dashboard.diffs import MAX_DIFF_LINES
from tensorkiln_service.dashboard.listings import Rows, Window
from tensorkiln_service.dashboard.steps import MAX_TEXT_BYTES, Step, Steps
from tensorkiln_service.parameters import PlainText
from tensorkiln_workers.views import Origin

View = Literal["changes", "whole", "node"]


class Choice(BaseModel):
    """`against` is another job. `start` counts rows, and `line` is the number of the line that was linked to."""

    step: str = ""
    view: View | None = None
    node: str = ""
    find: str = ""
    against: PlainText = ""
    line: int = Field(0, ge=0)
    start: int | None = Field(None, ge=0)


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


def view_step(steps: Steps, step: Step, base: Step | None, choice: Choice) -> Listing | None:
    """None for a text that is too large."""
    if step.size > MAX_TEXT_BYTES:
        return None
    lines = steps.lines(step)
    # The spans are the word of the job's child, so they are kept within the text.
    numbers = range(len(lines) + 1)
    traced = {number for span in steps.traced(step, choice.node) for number in numbers[span.start : span.stop]}
    wanted = choice.view or ("whole" if choice.node and not choice.against else "changes")
    wants_diff = base is not None and wanted == "changes"
    old = steps.lines(base) if base and wants_diff and base.size <= MAX_TEXT_BYTES else None
    view: View
    if base and old is not None and max(len(old), len(lines)) <= MAX_DIFF_LINES:
        view, rows = "changes", Rows(lines, old, steps.shared(base, step))
        changes = rows.old_numbers.count(0), rows.numbers.count(0)
    else:
        view, rows, changes = "node" if wanted == "node" and choice.node else "whole", Rows(lines), None
    kept = _rows_that_matter(rows, choice, traced) if choice.find or view != "whole" else None
    window = rows.window(kept, choice.start, choice.line or min(traced, default=0))
    sources = steps.sources(step, [row.number for row in window.rows if row.number])
    return Listing(window, view, len(lines), changes, wants_diff and changes is None, traced, sources)


def _rows_that_matter(rows: Rows, choice: Choice, traced: set[int]) -> Iterator[int]:
    text = choice.find.casefold()
    for at, number in enumerate(rows.numbers):
        matters = text in rows.text(at).casefold() if text else rows.is_changed(at) or number in traced
        if matters or number == choice.line != 0:
            yield at
