"""`// CHECK` lines, matched by the `filecheck` package."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence

from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options, parse_argv_options
from filecheck.parser import Parser, pattern_for_opts

from tensorkiln.diagnostics import Diagnostic, InvalidError, Location, Note
from tensorkiln.frontends.sections import Section

_NAME = "checks"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FAILURE = re.compile(rf"{_NAME}:(\d+):\S* (?:error: )?(.*)")
_MAX_DETAIL = 2000
# The options that bear on matching. The others name files, or say how to report.
_OPTION = re.compile(
    r"--?(?:(?:check|comment)-prefix(?:es)?(?:=|$)|strict-whitespace$|enable-var-scope$|match-full-lines$|allow-empty$)"
    r"|-D\w+="
)


def has_checks(section: Section, arguments: Sequence[str] = ()) -> bool:
    directive, comment = pattern_for_opts(_options(arguments))
    comments = (line for line in section.text.split("\n") if "//" in line)
    return any(directive.search(line) and not comment.search(line) for line in comments)


def run_checks(section: Section, file: str, output: str, arguments: Sequence[str] = ()) -> list[Diagnostic]:
    """An error at the first check that `output` fails, if any. `arguments` are FileCheck's."""
    if not has_checks(section, arguments):
        return []
    options = _options(arguments)
    checks = Parser(options, io.StringIO(section.text), *pattern_for_opts(options))
    matcher = Matcher(options, FInput("output", output), checks)
    matcher.stderr = report = io.StringIO()
    try:
        if matcher.run() == 0:
            return []
    except (re.error, RuntimeError, ValueError, NotImplementedError) as error:
        rejection = InvalidError("bad-annotation", f"the CHECK lines cannot be matched: {error}")
        return [rejection.at(Location(file, section.line, 1))]
    summary, _, detail = _COLOUR.sub("", report.getvalue()).partition("\n")
    failure = _FAILURE.match(summary)
    line, message = (int(failure[1]), failure[2]) if failure else (1, summary)
    notes = (Note(detail.strip()[:_MAX_DETAIL]),) if detail.strip() else ()
    return [Diagnostic("check-failed", message, Location(file, section.line + line - 1, 1), "test", notes=notes)]


def _options(arguments: Sequence[str]) -> Options:
    kept, words = [], iter(arguments)
    for word in words:
        if _OPTION.match(word):
            kept.append(f"{word}={next(words, 'CHECK')}" if word.endswith(("prefix", "prefixes")) else word)
    return parse_argv_options(["filecheck", _NAME, *kept])
