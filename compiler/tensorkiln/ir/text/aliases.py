"""Attribute and type aliases, `#name = ...` and `!name = ...`, with a bound on how far they expand."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorkiln.diagnostics import LimitError, Location
from tensorkiln.ir.text.attribute_printer import AttributePrinter
from tensorkiln.ir.text.scanner import STRING, Scanner, TextError

# Aliases of aliases can double at each step. Real files grow by much less than this.
MAX_EXPANSION = 64
_SMALL_TEXT = 2**18
_MENTION = re.compile(rf"{STRING}|[#!][A-Za-z_][A-Za-z0-9_$.]*|\s+")


@dataclass(frozen=True)
class _Alias:
    value: Any
    size: int
    depth: int


class Aliases:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._defined: dict[str, _Alias] = {}
        self.expansion = 0

    def __contains__(self, name: str) -> bool:
        return name in self._defined

    def define(self, name: str, parse: Callable[[], Any]) -> None:
        scanner = self._scanner
        start, expansion, scanner.deepest = scanner.start, self.expansion, 0
        value = parse()
        if isinstance(value, Location):
            self._defined[name] = _Alias(value, len(value.fused), 0)
        else:
            size = scanner.previous_end - start + self.expansion - expansion
            self._defined[name] = _Alias(value, size, scanner.deepest)

    def use(self, name: str, offset: int) -> Any:
        scanner = self._scanner
        if name not in self._defined:
            raise scanner.error(f"undefined symbol alias id '{name[1:]}'", offset, "undefined-alias")
        alias = self._defined[name]
        scanner.reach(scanner.depth + alias.depth)
        self.expansion += alias.size
        if self.expansion > MAX_EXPANSION * max(len(scanner.text), _SMALL_TEXT):
            message = f"the aliases expand to more than {MAX_EXPANSION} times the size of the text"
            raise TextError(LimitError("size-limit", message), offset)
        return alias.value

    def expand(self, text: str) -> str:
        """Text that we only carry, on one line and standing alone."""

        def replace(match: re.Match[str]) -> str:
            if match[0] in self._defined:
                return AttributePrinter(weights=True).attribute(self.use(match[0], self._scanner.start))
            return " " if match[0].isspace() else match[0]

        return _MENTION.sub(replace, text)
