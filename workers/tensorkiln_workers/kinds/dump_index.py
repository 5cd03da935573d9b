"""Keeps, as a job's dumps go by, how they differ and which source nodes each line stems from."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from tensorkiln.diagnostics import Location
from tensorkiln.driver.report import Dump
from tensorkiln_workers.views import DUMP_INDEX, IndexedDump, Origin, digest_of_text

# A page has the time to work out the diff of two texts that have fewer lines together.
_SLOW_DIFF_LINES = 10_000
_SYMBOL = re.compile(r"@(\w+)")
# The first and the last line of a function, in each language.
_FUNCTIONS = {
    "mlir": (re.compile(r"  func\.func (?:private )?@(\w+).*\{$"), re.compile(r"  \}")),
    "llvm": (re.compile(r'define [^@]*@"?(\w+)'), re.compile(r"\}")),
    "asm": (re.compile(r"_?([A-Za-z]\w*_\d+):"), re.compile(r"\s*\.(size|cfi_endproc|seh_endproc)\b")),
}


class Span(NamedTuple):
    first: int
    last: int
    origins: tuple[int, ...]


class _Text(NamedTuple):
    language: str
    digest: str
    lines: list[str]


class DumpIndexer:
    def __init__(self) -> None:
        self._origins: dict[Origin, int] = {}
        self._dumps: dict[str, IndexedDump] = {}
        self._split: int | None = None
        self._last: _Text | None = None
        # Equal groups share one kernel, so a function stems from every node that calls it.
        self._callers: dict[str, set[int]] = {}

    def add(self, name: str, dump: Dump, split: int | None) -> None:
        if split != self._split:
            self._split, self._callers, self._last = split, {}, None
        lines = dump.text.rstrip("\n").split("\n")
        spans = list(self._located_spans(dump))
        if dump.language == "mlir":
            self._callers = _find_callers(lines, spans)
        spans += self._function_spans(lines, dump.language)
        flat = [number for first, last, origins in spans for origin in origins for number in (first, last, origin)]
        text = _Text(dump.language, digest_of_text(dump.text), lines)
        self._dumps[name] = IndexedDump(text.digest, flat, *_slow_diff(self._last, text))
        self._last = text

    def write(self, folder: Path) -> str | None:
        """Writes the origins and each dump's `IndexedDump`, if there were dumps, and gives the file's name.

        A dump without `spans` has those of the one before.
        """
        if not self._dumps:
            return None
        dumps = {name: dict(vars(dump)) for name, dump in self._dumps.items()}
        # Most passes leave every line where it was, and a page has to read the whole index.
        for (_, before), (name, dump) in pairwise(self._dumps.items()):
            if dump.spans == before.spans:
                del dumps[name]["spans"]
        index = {"origins": list(self._origins), "dumps": dumps}
        (folder / DUMP_INDEX).write_bytes(json.dumps(index, ensure_ascii=False).encode(errors="replace"))
        return DUMP_INDEX

    def _located_spans(self, dump: Dump) -> Iterator[Span]:
        first = 1
        for location, lines in groupby(dump.locations):
            count = len(list(lines))
            if origins := self._number(location):
                yield Span(first, first + count - 1, origins)
            first += count

    def _number(self, location: Location | None) -> tuple[int, ...]:
        sources = location.sources() if location else ()
        origins = (Origin(each.node or f"line {each.line}", each.op, each.line) for each in sources if each.op)
        return tuple(self._origins.setdefault(origin, len(self._origins)) for origin in origins)

    def _function_spans(self, lines: list[str], language: str) -> Iterator[Span]:
        (start, end), first, callers = _FUNCTIONS[language], 0, None
        for number, line in enumerate(lines, 1):
            if callers and end.match(line):
                yield Span(first, number, tuple(sorted(callers)))
                callers = None
            elif not callers and (function := start.match(line)):
                first, callers = number, self._callers.get(function[1])


def _slow_diff(old: _Text | None, new: _Text) -> tuple[str | None, list[int]]:
    """The `base` and the `shared` of an `IndexedDump`."""
    if old is None or old.language != new.language or old.digest == new.digest:
        return None, []
    if len(old.lines) + len(new.lines) < _SLOW_DIFF_LINES:
        return None, []
    from tensorkiln_workers.diffs import MAX_DIFF_LINES, shared_blocks

    if max(len(old.lines), len(new.lines)) > MAX_DIFF_LINES:
        return None, []
    return old.digest, shared_blocks(old.lines, new.lines)


def _find_callers(lines: list[str], spans: list[Span]) -> dict[str, set[int]]:
    callers: defaultdict[str, set[int]] = defaultdict(set)
    for span in spans:
        for line in lines[span.first - 1 : span.last]:
            for symbol in _SYMBOL.findall(line):
                callers[symbol].update(span.origins)
    return callers
