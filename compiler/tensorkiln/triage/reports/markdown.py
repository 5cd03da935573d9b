"""Results as a summary for a pull request."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tensorkiln.diagnostics.rendering import printable
from tensorkiln.triage.profiling.latency import format_seconds
from tensorkiln.triage.results.verdicts import CaseResult, Change, Mark, Verdict, in_words

# With these the summary stays below the 65,536 characters of a GitHub comment.
_MAX_ROWS = 15
_MAX_CELL = 120


def render_markdown(
    results: Sequence[CaseResult], heading: str, about: Iterable[tuple[str, str]] = (), removed: Sequence[str] = ()
) -> str:
    """`about` are labels with their values. `heading` is ours, and all other text is set as code."""
    lines = [f"## {heading}", "", f"{tally(results, removed)}.", ""]
    if facts := [f"- {label}: {_code(value)}" for label, value in about]:
        lines += [*facts, ""]
    failing = [result for result in results if not result.verdict.is_good]
    sections = {"Failures": [result for result in failing if result.change is None]}
    sections |= {_TITLES[change]: [result for result in failing if result.change is change] for change in Change}
    for change in (Change.NO_LONGER_CHECKED, Change.FIXED):
        sections[_TITLES[change]] = [result for result in results if result.change is change]
    unchecked = [result for result in results if result.verdict is Verdict.ALLOWED_UNCHECKED]
    sections["Unchecked, as allowed"] = [
        result for result in unchecked if result.change is not Change.NO_LONGER_CHECKED
    ]
    for title, chosen in sections.items():
        lines += _table(title, ("case", "verdict", "failure", "message"), [_failure_row(each) for each in chosen])
    for mark in Mark:
        marked = [result for result in results if mark in result.marks]
        lines += _table(mark.capitalize(), ("case", "detail"), [(_code(r.title), explain(mark, r)) for r in marked])
    return "\n".join([*lines, *_table("Removed", ("case",), [(_code(title),) for title in removed])]).rstrip() + "\n"


def tally(results: Sequence[CaseResult], removed: Sequence[str] = ()) -> str:
    """Such as `857 passed, 3 failed (1 new failure, 2 still failing)`."""
    verdicts = Counter(result.verdict for result in results).most_common()
    changes = Counter(str(term) for result in results for term in (result.change, *result.marks))
    changes["removed"] = len(removed)
    news = [
        f"{changes[term]} {in_words(term)}{'s' * (term == Change.NEW_FAILURE and changes[term] > 1)}"
        for term in (*Change, "removed", *Mark)
        if changes[term] and term != Change.UNCHANGED
    ]
    counted = ", ".join(f"{count} {in_words(verdict)}" for verdict, count in verdicts) or "no results"
    return f"{counted} ({', '.join(news)})" if news else counted


def explain(mark: Mark, result: CaseResult) -> str:
    before = result.before
    if mark is Mark.LARGER and before:
        return f"from {before.library_bytes:,} to {result.library_bytes:,} bytes"
    if mark is Mark.SLOWER and before and before.latency and result.latency:
        return f"from {format_seconds(before.latency.median)} to {format_seconds(result.latency.median)}"
    return "the same files, flags and build have also ended otherwise"


_TITLES = {
    Change.NEW_FAILURE: "New failures",
    Change.FAILING_DIFFERENTLY: "Failing differently",
    Change.STILL_FAILING: "Still failing",
    Change.NO_LONGER_CHECKED: "No longer checked",
    Change.FIXED: "Fixed",
    Change.ADDED: "Added, and failing",
    Change.UNCHANGED: "Failing the run, as before",
}


def _failure_row(result: CaseResult) -> tuple[str, ...]:
    before = result.before.fingerprint if result.before else None
    was = f"(was {_code(before)})" if before and before != result.fingerprint else ""
    failure = f"{_code(result.fingerprint or '')} {was}".strip()
    return _code(result.title), in_words(result.verdict), failure, _code(result.summary)


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    # A table is cut into cells before its code spans are read.
    cells = ([cell.replace("|", "\\|") for cell in row] for row in [columns, ["---"] * len(columns), *rows[:_MAX_ROWS]])
    more = [f"And {len(rows) - _MAX_ROWS:,} more.", ""] if len(rows) > _MAX_ROWS else []
    return [f"### {title} ({len(rows):,})", "", *(f"| {' | '.join(row)} |" for row in cells), "", *more]


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = printable(text).replace("\n", " ")
    text = text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}…"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else text and f"`{text}`"
