"""`expected-error`, `expected-warning` and `expected-note` comments, as MLIR's `--verify-diagnostics` reads them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tensorkiln.diagnostics import Diagnostic, InvalidError, Location, Note
from tensorkiln.frontends.sections import Section

_ANNOTATION = re.compile(
    r"expected-(?P<kind>error|warning|note|remark)(?P<regex>-re)?[^\S\n]*"
    r"(?:@(?P<where>[+-][0-9]{1,9}|above|below|unknown))?[^\S\n]*\{\{(?P<text>[^\n]{0,2000})\}\}"
)


@dataclass(frozen=True, eq=False)
class _Expectation:
    kind: str
    text: str
    pattern: re.Pattern[str]
    location: Location


def has_expectations(section: Section) -> bool:
    return _ANNOTATION.search(section.text) is not None


def check_expectations(section: Section, file: str, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that nothing expects, and each expectation that none meets.

    Notes need no annotation: ours are not those of the tool that a pasted test was written for.
    """
    expected, failures = _read_expectations(section, file)
    met: set[_Expectation] = set()

    def meet(kind: str, message: str, line: int | None) -> bool:
        candidates = [each for each in expected[line] if each.kind == kind and each.pattern.search(message)]
        met.update(sorted(candidates, key=met.__contains__)[:1])
        return bool(candidates)

    for found in diagnostics:
        if not meet(found.severity, found.message, found.location.line):
            near = [each for each in expected[found.location.line] if each.kind != "note"]
            notes = tuple(Note(f'expected {each.kind} "{each.text}" here', each.location) for each in near)
            message = f"unexpected {found.severity}: {found.message}"
            failures.append(Diagnostic("unexpected-diagnostic", message, found.location, "test", notes=notes))
        for note in found.notes:
            meet("note", note.message, (note.location or found.location).line)
    return failures + [
        Diagnostic("missing-diagnostic", f'expected {each.kind} "{each.text}" was not produced', each.location, "test")
        for listed in expected.values()
        for each in listed
        if each not in met
    ]


def _read_expectations(section: Section, file: str) -> tuple[dict[int | None, list[_Expectation]], list[Diagnostic]]:
    """The expectations by the line that they are about, and an error for each that cannot be read."""
    annotations = list(section.find(_ANNOTATION))
    above: dict[int, int] = {}
    below: dict[int, int] = {}
    for line, _ in annotations:
        above[line] = above.get(line - 1, line - 1)
    for line, _ in reversed(annotations):
        below[line] = below.get(line + 1, line + 1)
    expected: dict[int | None, list[_Expectation]] = defaultdict(list)
    failures = []
    for line, match in annotations:
        location = Location(file, line, match.start() - section.text.rfind("\n", 0, match.start()))
        targets, where = {"above": above[line], "below": below[line], "unknown": None}, match["where"] or "0"
        try:
            pattern = _pattern(match["text"], is_regex=bool(match["regex"]))
        except re.error as error:
            failures.append(InvalidError("bad-annotation", f"invalid regular expression: {error.msg}").at(location))
        else:
            target = targets[where] if where in targets else line + int(where)
            expected[target].append(_Expectation(match["kind"], match["text"], pattern, location))
    return expected, failures


def _pattern(text: str, *, is_regex: bool) -> re.Pattern[str]:
    """In an `-re` annotation, only what stands in further double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    return re.compile("".join(f"(?:{part})" if odd % 2 else re.escape(part) for odd, part in enumerate(parts)))
