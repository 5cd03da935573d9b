"""The regular expressions that describe a token as a run of characters of one class. An artifact has no others."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.diagnostics import InvalidError, UnsupportedError

_ESCAPE = r"\\[dDsSwWfnrt\W]"
# One character, in the syntax that RE2 and Python share. It is ASCII, and so treats all other characters alike.
_CLASS = rf"\[\^?(?:{_ESCAPE}|[^\\\[\]])+\]|{_ESCAPE}|[^\\\[()|*+?{{^$]"
_TOKEN = re.compile(rf"(\\b)?({_CLASS})(?:(\2)?(?:(\+)|\{{([1-9]\d{{0,2}}),\}}))?(\\b)?")
_ENDLESS = 2**62


@dataclass(frozen=True)
class Tokens:
    """`members` says which characters a token may hold: each of ASCII's 128, and then all others."""

    members: tuple[bool, ...]
    shortest: int = 1
    longest: int = _ENDLESS


def _too_general(pattern: str) -> UnsupportedError:
    message = f"the pattern '{pattern}' needs an engine for regular expressions"
    return UnsupportedError("unsupported-attribute", message, help="use one class of characters, as in '[a-z0-9]+'")


def _members(pattern: str) -> tuple[bool, ...]:
    if not pattern.isascii() or not re.fullmatch(_CLASS, pattern):
        raise _too_general(pattern)
    try:
        # RE2 does not count a vertical tab as a space, so that is tried as a character of no named class.
        stand_ins = {"\v": "\x0e"} if "\\s" in pattern.lower() else {}
        return tuple(bool(re.fullmatch(pattern, stand_ins.get(chr(code), chr(code)), re.ASCII)) for code in range(129))
    except re.error as error:
        raise InvalidError("bad-attribute", f"'{pattern}' is not a regular expression: {error.msg}") from None


def matching(pattern: str) -> Tokens:
    parts = _TOKEN.fullmatch(pattern)
    if parts is None:
        raise _too_general(pattern)
    starts_word, character, doubled, plus, least, ends_word = parts.groups()
    members, repeats = _members(character), bool(plus or least)
    if (starts_word or ends_word) and not (repeats and members == _members(r"\w")):
        raise _too_general(pattern)
    return Tokens(members, int(least or 1) + bool(doubled)) if repeats else Tokens(members, longest=1)


def between_separators(separators: Sequence[str]) -> Tokens:
    """An empty separator parts all characters."""
    if not all(separators):
        return Tokens((True,) * 129, longest=1)
    return Tokens(tuple(not any(hits) for hits in zip(*map(_members, separators), strict=True)))
