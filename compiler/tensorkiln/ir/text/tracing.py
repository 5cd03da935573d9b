"""A module's text together with the source of each line, for viewers that follow a node through the passes."""

from __future__ import annotations

import re

from tensorkiln.diagnostics import Location
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.text.printer import Printer

# The printer escapes every control character, so a NUL can only be one of these marks.
_MARK = re.compile(r"\0(\d+)\0")


class TracingPrinter(Printer):
    """Marks the first and the last line of each operation, and `trace` takes the marks out again."""

    def trace(self, module: Operation) -> tuple[str, list[Location | None]]:
        self._marked: list[Location] = []
        text = self.module(module)
        marks = map(_MARK.search, text.split("\n"))
        return _MARK.sub("", text), [self._marked[int(mark[1])] if mark else None for mark in marks]

    def operation(self, operation: Operation) -> str:
        mark = f"\0{len(self._marked)}\0"
        self._marked.append(operation.location)
        return f"{mark}{super().operation(operation)}{mark if operation.regions else ''}"
