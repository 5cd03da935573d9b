"""What a test's `// RUN:` line asks for."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from tensorkiln.flags import Flags
from tensorkiln.flags.parsing.aliases import RENAMED, SATISFIED, TRANSLATED
from tensorkiln.flags.parsing.commands import Command, split_commands, split_words
from tensorkiln.flags.parsing.options import OPTIONS, read_truth
from tensorkiln.flags.parsing.parser import FlagReader, take_value

_SWITCHES = ("split-input-file", "verify-diagnostics", "allow-unregistered-dialect")
_NOT_PASSES = frozenset({*OPTIONS, *RENAMED, *SATISFIED, *TRANSLATED, "o", "output"})
# In `builtin.module(func.func(cse, canonicalize{top-down=0}))`, a name before a bracket is an anchor and not a pass.
_PASS = re.compile(r"\{[^{}]*\}|[\w.-]++\s*\(|([\w.-]+)")


@dataclass(frozen=True)
class RunLine:
    """`filecheck` holds the arguments of the FileCheck that reads the output, if one does."""

    mode: Literal["compile", "opt"]
    flags: Flags
    warnings: list[str]
    passes: tuple[str, ...] = ()
    split_input_file: bool = False
    verify_diagnostics: bool = False
    allow_unregistered_dialect: bool = False
    expects_failure: bool = False
    filecheck: tuple[str, ...] | None = None


def parse_run_line(line: str, known_passes: Collection[str] = ()) -> RunLine | None:
    """None if the line runs no compiler. Several `opt` commands in a pipeline run their passes one after another."""
    commands = split_commands(split_words(line))
    tools = [command for command in commands if command.tool in ("compile", "opt")]
    if not tools:
        return None
    reader = _RunLineReader(known_passes)
    for command in tools:
        reader.read_command(command)
    split, verify, allow = (reader.switches.get(name, False) for name in _SWITCHES)
    return RunLine(
        mode="compile" if any(command.tool == "compile" for command in tools) else "opt",
        flags=reader.flags(),
        warnings=reader.warnings,
        passes=tuple(reader.passes),
        split_input_file=split,
        verify_diagnostics=verify,
        allow_unregistered_dialect=allow,
        expects_failure=any(command.negated for command in tools),
        filecheck=next((command.arguments for command in commands if command.tool == "filecheck"), None),
    )


class _RunLineReader(FlagReader):
    def __init__(self, known_passes: Collection[str]) -> None:
        super().__init__()
        self.switches: dict[str, bool] = {}
        self.passes: list[str] = []
        self._known_passes = known_passes

    def read_flag(self, name: str, value: str | None, words: deque[str], command: Command) -> None:
        if name in _SWITCHES:
            self.switches[name] = value in (None, "all", "only-expected") or read_truth(name, value or "")
        elif command.tool == "opt" and name in ("passes", "pass-pipeline", "p"):
            for found in filter(None, _PASS.findall(take_value(name, value, words))):
                self._add_pass(found)
        elif command.tool == "opt" and name not in _NOT_PASSES and not re.match(r"mlir-|o\d$", name):
            self._add_pass(name)
        else:
            super().read_flag(name, value, words, command)

    def _add_pass(self, name: str) -> None:
        if name in self._known_passes:
            self.passes.append(name)
        else:
            self.warnings.append(f"Tensorkiln has no pass '{name}', so it is skipped")
