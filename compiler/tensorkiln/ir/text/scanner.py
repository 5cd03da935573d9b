"""The tokens of MLIR text, read one at a time, and the positions of errors in it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tensorkiln.diagnostics import InvalidError, LimitError, Location, RejectionError
from tensorkiln.ir.spelling import unquote
from tensorkiln.ir.text.scalars import parse_integer
from tensorkiln.ir.types import I64

# Regions, attributes, types and locations count together. The parser recurses, and Python's stack is finite.
MAX_NESTING = 100
NUMBER = r"-?(?:0x[0-9A-Fa-f]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)"
STRING = r'"(?:[^"\\\n]++|\\.)*+"'
BLANK = r"\s*+(?:(?://[^\n]*+|[\ufeff\u200b])\s*+)*+"

_SHORT_STRING = r'"[^"\\\n]{0,100}+"'
_TOKEN = re.compile(
    rf"{BLANK}([%^][A-Za-z0-9_$.-]++(?:#[0-9]+)?|[@#!]?[A-Za-z_][A-Za-z0-9_$.]*+|{NUMBER}|->|\{{-#|#-\}}|{_SHORT_STRING}|.|)"
)
_STRING = re.compile(STRING)
_BRACKET = re.compile(rf'{STRING}|->|[<>]=|["<>()\[\]{{}}]')
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_Item = TypeVar("_Item")


class TextError(Exception):
    """A rejection, and the offset in the text that it is about."""

    def __init__(self, rejection: RejectionError, offset: int) -> None:
        super().__init__(rejection, offset)
        self.rejection, self.offset = rejection, offset


class Scanner:
    """`token` is the next unread token, which spans `start` to `end`. It is empty at the end of the text."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self.text, self.file, self._first_line = text, file, first_line
        self.depth = self.deepest = 0
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
        self.token, self.start, self.end, self.previous_end = "", 0, 0, 0
        self.advance()

    def advance(self) -> str:
        """Move on, and give the token that was next."""
        passed, self.previous_end = self.token, self.end
        match = _TOKEN.match(self.text, self.end)
        assert match is not None
        self.start, self.end = match.span(1)
        self.token = match[1]
        if self.token == '"':
            end = self._string_end()
            # A string that does not end is a lone quote, which takes the rest of its line with it.
            self.end = end or max(self._line_end(self.start) - 1, self.end)
            self.token = self.text[self.start : end] if end else '"'
        return passed

    def _string_end(self) -> int | None:
        # A string may hold a model's weights, and `find` is many times quicker than a regular expression.
        end = self.text.find('"', self.end, self._line_end(self.start))
        if end >= 0 and self.text[end - 1] != "\\":
            return end + 1
        match = _STRING.match(self.text, self.start)
        return match.end() if match else None

    def _line_end(self, offset: int) -> int:
        line = bisect_right(self._line_starts, offset)
        return self._line_starts[line] if line < len(self._line_starts) else len(self.text)

    def seek(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str, purpose: str = "") -> None:
        if self.token != token:
            raise self.expected(f"'{token}' {purpose}".rstrip())
        self.advance()

    @property
    def at_word(self) -> bool:
        return self.token.isascii() and (self.token[:1].isalpha() or self.token[:1] == "_")

    @property
    def at_number(self) -> bool:
        return self.token.isascii() and self.token.lstrip("-")[:1].isdigit()

    @property
    def at_string(self) -> bool:
        return self.token[:1] == '"'

    @property
    def at_line_start(self) -> bool:
        return self.text.find("\n", self.previous_end, self.start) >= 0

    def word(self, what: str) -> str:
        if not self.at_word:
            raise self.expected(what)
        return self.advance()

    def string(self, what: str = "a string") -> str:
        if not self.at_string:
            raise self.expected(what)
        if self.token == '"':
            raise self.error("expected '\"' to end this string on its line")
        try:
            return unquote(self.advance())
        except KeyError:
            raise self.error("unknown escape in string literal", self.previous_end - 1) from None

    def name(self, what: str) -> str:
        return self.string() if self.at_string else self.word(what)

    def symbol(self) -> str:
        if not self.token.startswith("@"):
            raise self.expected("a symbol such as '@main'")
        return self.advance()[1:] or self.string("a symbol's name")

    def integer(self) -> int:
        if not self.at_number:
            raise self.expected("an integer")
        with self.blaming(self.start):
            return parse_integer(self.advance(), I64)

    def separated(self, item: Callable[[], _Item]) -> list[_Item]:
        items = [item()]
        while self.token == ",":
            self.advance()
            items.append(item())
        return items

    def delimited(self, opener: str, item: Callable[[], _Item]) -> list[_Item]:
        """A list in brackets, which may be empty."""
        self.expect(opener)
        closer = _CLOSERS[opener]
        self.descend()
        items = [] if self.token == closer else self.separated(item)
        if self.token != closer:
            raise self.expected(f"',' or '{closer}'")
        self.depth -= 1
        self.advance()
        return items

    def balanced(self) -> str:
        """The text from this opening bracket to its partner."""
        start = self.start
        closers: list[str] = []
        for match in _BRACKET.finditer(self.text, start):
            # A comparison in an affine set is no bracket, but `memref<f32>= ...` ends with one.
            bracket = ">" if match[0] == ">=" and closers == [">"] else match[0]
            if bracket in _CLOSERS:
                closers.append(_CLOSERS[bracket])
                self.reach(self.depth + len(closers))
            elif bracket in ('"', *_CLOSERS.values()):
                if bracket != closers.pop():
                    break
                if not closers:
                    self.seek(match.start() + 1)
                    return self.text[start : match.start() + 1]
        raise self.error(f"unbalanced '{self.token}'")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > self.deepest:
            self.reach(self.depth)

    def reach(self, depth: int) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_NESTING:
            raise TextError(LimitError("nesting-limit", f"the text nests more than {MAX_NESTING} deep"), self.start)

    def error(
        self, message: str, offset: int | None = None, code: str = "syntax", help: str | None = None
    ) -> TextError:
        return TextError(InvalidError(code, message, help=help), self.start if offset is None else offset)

    def expected(self, what: str) -> TextError:
        shown = self.token[:40] if self.token[:40].isprintable() else ascii(self.token[:40])[1:-1]
        found = f"'{shown}'" if self.token else "the end of the text"
        # What is missing belongs at the end of its own line, and not at whatever the next line starts with.
        is_missing = self.previous_end > 0 and (self.at_line_start or not self.token)
        return self.error(f"expected {what}, but found {found}", self.previous_end if is_missing else self.start)

    @contextmanager
    def blaming(self, offset: int) -> Iterator[None]:
        try:
            yield
        except RejectionError as rejection:
            raise TextError(rejection, offset) from None

    def locate(self, offset: int) -> Location:
        line = bisect_right(self._line_starts, offset)
        return Location(self.file, self._first_line + line - 1, offset - self._line_starts[line - 1] + 1)
