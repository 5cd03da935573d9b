"""Finds the commands in a pasted line. The line is only ever read, never run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tensorkiln.flags.parsing.options import UsageError

MAX_LENGTH = 100_000

_SEPARATORS = frozenset({"|", "||", "|&", "&", "&&", ";"})
_COMPILERS = frozenset({"iree-compile", "iree-run-mlir", "iree-translate"})
_SUBCOMMANDS = {"compile": "compile", "submit": "compile", "reduce": "compile", "opt": "opt"}
_PREFIX = re.compile(r"^\s*(?:(?://|#)?\s*RUN:|[$>](?=\s))", re.MULTILINE)
# How a line goes on in a Unix shell, in cmd.exe and in PowerShell.
_CONTINUATION = re.compile(r"(?:\\|(?<=\s)[\^`])[ \t]*(?:\r?\n|\Z)")
_TYPOGRAPHY = str.maketrans({"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " ", "\ufeff": ""})


@dataclass(frozen=True)
class Command:
    """`tool` is None for another program, or for flags with no program. `negated` is lit's `not`."""

    tool: Literal["compile", "opt", "filecheck"] | None
    arguments: tuple[str, ...]
    negated: bool = False


def split_words(line: str) -> list[str]:
    if len(line) > MAX_LENGTH:
        raise UsageError(f"the flags are longer than {MAX_LENGTH:,} characters")
    line = _CONTINUATION.sub(" ", _PREFIX.sub("", line.translate(_TYPOGRAPHY)))
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|&;<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(f"cannot read the flags: {str(error).lower()}") from None


def split_commands(words: Sequence[str]) -> list[Command]:
    """The commands of a pipeline or a list, without their redirections."""
    groups: list[list[str]] = [[]]
    remaining = iter(words)
    for word in remaining:
        if word in _SEPARATORS:
            groups.append([])
        elif word and not word.strip("<>&"):
            next(remaining, None)
            if groups[-1][-1:] in (["1"], ["2"]):
                groups[-1].pop()
        else:
            groups[-1].append(word)
    return [_identify(group) for group in groups if group]


def _identify(words: list[str]) -> Command:
    """The program may come after wrappers such as `time`, `not` or `VARIABLE=value`, but before any flag."""
    for position, word in enumerate(words):
        if word.startswith("-"):
            break
        program = re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe").lstrip("%")
        arguments, negated = words[position + 1 :], "not" in words[:position]
        if program == "tensorkiln" and arguments and arguments[0] in _SUBCOMMANDS:
            program, arguments = f"iree-{_SUBCOMMANDS[arguments[0]]}", arguments[1:]
        if program.endswith(tuple(_COMPILERS)):
            return Command("compile", tuple(arguments), negated)
        if re.search(r"-opt(-\d+)?$", program):
            return Command("opt", tuple(arguments), negated)
        if re.fullmatch(r"filecheck(-\d+)?", program):
            return Command("filecheck", tuple(arguments), negated)
    return Command(None, tuple(words))
