"""What commands print about a compilation, and how they exit."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensorkiln.diagnostics import Diagnostic, Outcome
from tensorkiln.diagnostics.rendering import printable, render_sarif, render_text, to_json

if TYPE_CHECKING:
    from tensorkiln.driver.report import PassTime

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_FAULT = 3
EXIT_UNREACHABLE = 4
EXIT_INTERRUPTED = 130


class DiagnosticsFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"


DiagnosticsFormatOption = Annotated[
    DiagnosticsFormat,
    typer.Option(case_sensitive=False, help="Text goes to standard error; JSON and SARIF to standard output."),
]


def exit_status(outcome: Outcome) -> int:
    return 0 if outcome is Outcome.OK else EXIT_FAULT if outcome in (Outcome.LIMIT, Outcome.CRASH) else EXIT_FAILED


def show_diagnostics(diagnostics: Sequence[Diagnostic], format: DiagnosticsFormat, source: Path) -> None:
    if format is DiagnosticsFormat.JSON:
        print(json.dumps([to_json(found) for found in diagnostics], indent=2))
    elif format is DiagnosticsFormat.SARIF:
        print(json.dumps(render_sarif(diagnostics), indent=2))
    elif diagnostics:
        print(diagnostics_text(diagnostics, source), file=sys.stderr)


def diagnostics_text(diagnostics: Sequence[Diagnostic], source: Path) -> str:
    has_positions = any(found.location.line is not None for found in diagnostics)
    is_quoted = (
        has_positions and source.is_file() and any(Path(d.location.file).name == source.name for d in diagnostics)
    )
    return render_text(diagnostics, source.read_text("utf-8-sig", "replace") if is_quoted else None)


def show_split(number: int, line: int, outcome: Outcome, library: Path | None) -> None:
    say(f"split {number} (line {line}): {outcome}" + (f", {library}" if library else ""))


def timing_table(timings: Sequence[PassTime]) -> list[str]:
    total = sum(timing.seconds for timing in timings)
    rows = [*((timing.pass_name, timing.seconds) for timing in timings), ("total", total)]
    return [f"{seconds * 1e3:10.1f} ms {seconds / (total or 1):7.1%}  {name}" for name, seconds in rows]


def say(text: str) -> None:
    """Standard output is kept for results."""
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    say(f"tensorkiln: warning: {text}")


def complain(text: str) -> None:
    say(f"tensorkiln: error: {text}")
