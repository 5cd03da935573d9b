"""Declared syntax: one template gives an operation's parser and its printer.

    form("memref.copy", "$source, $target : type($source) to type($target)")

A template is the text after the operation's name, spaced as it prints. Words and punctuation stand for themselves.

    $x  %x  ^x       An operand, an argument of the first region, and a region. Each kind is in the operation's order.
    $x*  %x*  ^x*    Several, with commas. Only alone in brackets may there be none. Two lists of operands are segments.
    #key             An attribute.
    type($x)         The type of a value, or the types of a list. The results are `result`, or the list `results`.
    type($x = $y)    The same, written once for both.
    attr-dict        The other attributes. Unless it is placed, it stands before the first `:`, or else at the end.
    {...}?           Optional. It is read if its first element is next, and printed if its first variable is there.
                     One that gives the types of an earlier list is there whenever that list is not empty.
    @name($x, #key)  A piece that is irregular, which `directives.directive` defines.

A keyword says what the template does not:

    x=INDEX                      The type of a value, or of each in a list. If it is optional text, its default.
    x=lambda base: base.dtype    The same, from the written types and attributes that the parameters name.
    x=MemRefType                 The kind of type that must be written.
    key=SYMBOL                   An attribute's `Spelling`.
    x=Body("scf.yield")          A region that always has a block, and the terminator that may be left out.
    attributes=AFTER_KEYWORD     The `Dictionary` that stands for `attr-dict`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from tensorkiln.ir.operations import Operation
from tensorkiln.ir.text.grammar.generation import make_parser, make_printer
from tensorkiln.ir.text.grammar.template import DeclarationError, Template
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.syntax import FORMS


class Form:
    """The custom syntax of some operations. Most runs need few forms or none, so each is compiled on first use."""

    def __init__(self, name: str, text: str, given: Mapping[str, object]) -> None:
        self.name, self._text, self._given = name, text, given

    @cached_property
    def template(self) -> Template:
        return Template(self.name, self._text, self._given)

    @cached_property
    def parse(self) -> Callable[[Parser, Draft], None]:
        return make_parser(self.template)

    @cached_property
    def print(self) -> Callable[[Printer, Operation], str]:
        """Gets only operations that verify, and gives their text with its leading space."""
        return make_printer(self.template)


def form(names: str | Iterable[str], template: str, /, **given: object) -> None:
    listed = [names] if isinstance(names, str) else list(names)
    if not FORMS.keys().isdisjoint(listed):
        raise DeclarationError(f"'{min(FORMS.keys() & listed)}' has a form already")
    FORMS.update(dict.fromkeys(listed, Form(listed[0], template, given)))
