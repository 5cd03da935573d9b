"""Shows that long work goes on. Quick work shows nothing."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tensorkiln.diagnostics.rendering import printable

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 0.7
_REDRAW_SECONDS = 0.1
# In a log, where nothing can be redrawn, a line this often shows that the work is alive.
_LOG_SECONDS = 10.0


class Progress:
    """It draws only when updated, with no thread of its own, so that its process may fork."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._start = self._shown = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def update(self, detail: str = "", done: int = 0, total: int | None = None) -> None:
        now = time.monotonic()
        is_terminal = sys.stderr.isatty()
        if now - self._start < _QUIET_SECONDS or now - self._shown < (_REDRAW_SECONDS if is_terminal else _LOG_SECONDS):
            return
        self._shown = now
        count = f"{done}/{total}" if total else ""
        text = printable(" ".join(filter(None, (count, detail, f"({now - self._start:.0f} s)"))))
        if is_terminal:
            self._draw(text, done, total)
        else:
            print(f"{printable(self._label)}: {text}", file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Call this before printing. The next update draws the bar again."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, text: str, done: int, total: int | None) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, SpinnerColumn, TextColumn
        from rich.progress import Progress as Bar

        if self._bar is None:
            label, detail = (
                TextColumn(field, markup=False) for field in ("{task.fields[label]}", "{task.description}")
            )
            self._bar = Bar(
                *(SpinnerColumn(), label, BarColumn(24), detail),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(text, total=total, label=printable(self._label))
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=text, completed=done, total=total, refresh=True)


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    shown = Progress(label)
    try:
        yield shown
    finally:
        shown.clear()
