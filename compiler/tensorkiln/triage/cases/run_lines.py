"""The values in a `// RUN: iree-run-module --input=… --expected_output=…` line, which are test data too."""

from __future__ import annotations

import re
from contextlib import suppress

from tensorkiln.flags.parsing import UsageError
from tensorkiln.flags.parsing.commands import split_commands, split_words
from tensorkiln.frontends.sections import Section

_EXPECTS = re.compile(r"--expected[_-]output\b", re.IGNORECASE)


def stated_runs(section: Section | None) -> list[tuple[int, list[str]]]:
    """The line and the flags of each command that expects outputs. One under lit's `not` expects wrong ones."""
    runs = []
    for line, text in section.run_lines() if section and _EXPECTS.search(section.text) else ():
        # Compiling the file says what is wrong with the line.
        with suppress(UsageError):
            for command in split_commands(split_words(text)):
                words = command.arguments
                if command.tool is None and words[0] != "not" and any(map(_EXPECTS.match, words)):
                    runs.append((line, re.split(r" (?=--[A-Za-z])", " ".join(words))[1:]))
    return runs
