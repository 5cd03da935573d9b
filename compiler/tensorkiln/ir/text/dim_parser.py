"""Reads back the text of a symbolic dimension: a sum of products of numbers, symbols and calls."""

from __future__ import annotations

import re

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim

_TOKEN = re.compile(r"\w+|\S")
# Far beyond what lowering makes. The algebra's cost grows faster than its input.
_MAX_TERMS = 256
_MAX_NESTING = 48


def parse_dim(text: str) -> Dim:
    reader = _Reader(text)
    dim = reader.sum(0)
    reader.expect("")
    return dim


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def _accept(self, token: str) -> bool:
        return self._tokens[-1] == token and self._tokens.pop() == token

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._error()

    def _error(self) -> InvalidError:
        return InvalidError("syntax", f"'{self._text[:80]}' is not a dimension expression that can be read")

    def _bounded(self, dim: Dim) -> Dim:
        if len(dims.terms_of(dim)) > _MAX_TERMS:
            raise self._error()
        return dim

    def sum(self, depth: int) -> Dim:
        total = -self._product(depth) if self._accept("-") else self._product(depth)
        while self._tokens[-1] in ("+", "-"):
            total = self._bounded(total + (1 if self._tokens.pop() == "+" else -1) * self._product(depth))
        return total

    def _product(self, depth: int) -> Dim:
        result = self._factor(depth)
        while self._accept("*"):
            result = self._bounded(result * self._factor(depth))
        return result

    def _factor(self, depth: int) -> Dim:
        token = self._tokens.pop()
        if token.isdecimal() and len(token) < 80:
            return int(token)
        if not token.isidentifier() or depth > _MAX_NESTING:
            raise self._error()
        if not self._accept("("):
            return dims.symbol(token)
        arguments = [self.sum(depth + 1)]
        while self._accept(","):
            arguments.append(self.sum(depth + 1))
        self.expect(")")
        if token not in dims.FUNCTIONS or (token != "broadcast" and len(arguments) != 2 + (token == "choose")):
            raise self._error()
        return dims.FUNCTIONS[token](*arguments)
