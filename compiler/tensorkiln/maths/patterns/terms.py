"""A pattern's structure. Only whole and longest matches are asked for, so captures and greed mean nothing."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import product
from typing import TypeAlias

from tensorkiln.maths.patterns.library import Characters, check_syntax


class Kind(IntEnum):
    """What lies on one side of a position. `patterns.c` has the same numbers."""

    EDGE = 0
    TRAILING_BYTE = 1
    OTHER = 2
    NEWLINE = 3
    WORD = 4


def context_bit(before: Kind, after: Kind) -> int:
    return 1 << before * len(Kind) + after


@dataclass(frozen=True)
class Assertion:
    """Matches nothing but a position whose `context_bit` is among `contexts`."""

    contexts: int

    @staticmethod
    def that(holds: Callable[[Kind, Kind], bool]) -> Assertion:
        return Assertion(sum(context_bit(*sides) for sides in product(Kind, Kind) if holds(*sides)))


@dataclass(frozen=True)
class AnyByte:
    pass


@dataclass(frozen=True)
class Series:
    parts: list[Term]


@dataclass(frozen=True)
class Choice:
    options: list[Term]


@dataclass(frozen=True)
class Repeat:
    body: Term
    least: int
    most: int | None


Term: TypeAlias = Characters | AnyByte | Assertion | Series | Choice | Repeat

ANYWHERE = Assertion.that(lambda before, after: True)
_ASSERTIONS = {
    "\\A": Assertion.that(lambda before, after: before is Kind.EDGE),
    "\\z": Assertion.that(lambda before, after: after is Kind.EDGE),
    "^": Assertion.that(lambda before, after: before in (Kind.EDGE, Kind.NEWLINE)),
    "$": Assertion.that(lambda before, after: after in (Kind.EDGE, Kind.NEWLINE)),
    "\\b": Assertion.that(lambda before, after: (before is Kind.WORD) != (after is Kind.WORD)),
    "\\B": Assertion.that(lambda before, after: (before is Kind.WORD) == (after is Kind.WORD)),
}
_IN_ONE_LINE = {"^": "\\A", "$": "\\z"}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

_CHARACTER = r"(?>\\x\{\w+\}|\\x..|\\[0-7]{1,3}|\\.|.)"
_NAMED_CLASS = r"\\[pP](?:\{[^}]*\}|.)|\\[dDsSwW]"
_MEMBER = rf"(?>\[:\^?[a-z]+:\]|{_NAMED_CLASS}|{_CHARACTER}(?:-(?!\]){_CHARACTER})?)"
# With a leading zero or ten digits, RE2 takes the braces for plain characters.
_NUMBER = r"0|[1-9][0-9]{0,8}"
_TOKENS = rf"""(?sx)
      \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | (?P<flags> \(\? (?P<on> [imsU]* ) -? (?P<off> [imsU]* ) [:)] )
    | (?P<open> \( (?: \?P?< [^>]* > )? )
    | (?P<close> \) )
    | (?P<bar> \| )
    | (?P<repeat> (?: [*+?] | \{{ (?P<least> {_NUMBER} ) (?P<comma> , (?P<most> {_NUMBER} )? )? \}} ) \?? )
    | (?P<assertion> [$^] | \\[AzbB] )
    | (?P<byte> \\C )
    | \[ \^?+ {_MEMBER} (?: (?!\]) {_MEMBER} )*+ \] | {_NAMED_CLASS} | {_CHARACTER}
"""


@dataclass
class _Group:
    flags: frozenset[str]
    options: list[list[Term]] = field(default_factory=lambda: [[]])

    def characters(self, text: str) -> Characters:
        return Characters(text, "".join(self.flags & {"s" if text == "." else "i"}))

    def finish(self) -> Term:
        options = [parts[0] if len(parts) == 1 else Series(parts) if parts else ANYWHERE for parts in self.options]
        return options[0] if len(options) == 1 else Choice(options)


def parse(pattern: str) -> Term:
    check_syntax(pattern)
    groups = [_Group(frozenset())]
    for token in re.finditer(_TOKENS, pattern):
        group, text = groups[-1], token[0]
        parts = group.options[-1]
        match token.lastgroup:
            case "quoted":
                parts += (group.characters(_quote(character)) for character in token["quoted"])
            case "flags":
                if text.endswith(":"):
                    groups.append(_Group(group.flags))
                groups[-1].flags = group.flags.union(token["on"]).difference(token["off"])
            case "open":
                groups.append(_Group(group.flags))
            case "close":
                groups.pop()
                groups[-1].options[-1].append(group.finish())
            case "bar":
                group.options.append([])
            case "repeat":
                parts.append(Repeat(parts.pop(), *_counts(token)))
            case "assertion":
                parts.append(_ASSERTIONS[text if "m" in group.flags else _IN_ONE_LINE.get(text, text)])
            case "byte":
                parts.append(AnyByte())
            case _:
                parts.append(group.characters(text))
    return groups[0].finish()


def _quote(character: str) -> str:
    return f"\\{character}" if character.isascii() and not character.isalnum() else character


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["least"] is None:
        return _COUNTS[token[0][0]]
    most = token["most"] if token["comma"] else token["least"]
    return int(token["least"]), None if most is None else int(most)
