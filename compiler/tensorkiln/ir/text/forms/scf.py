"""The syntax of loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.operations import Value
from tensorkiln.ir.spelling import format_types
from tensorkiln.ir.text.forms.func import YIELDED
from tensorkiln.ir.text.grammar import form
from tensorkiln.ir.text.grammar.directives import AFTER_KEYWORD, Body, directive, keyword
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.scopes import Use
from tensorkiln.ir.types import BOOL, INDEX

_BODY = Body("scf.yield")


def _parse_assignments(parser: Parser, draft: Draft) -> tuple[list[Use], list[Use]]:
    """`(%name = %initial, ...)`"""

    def assignment() -> tuple[Use, Use]:
        name = parser.new_name()
        parser.expect("=")
        return name, parser.use()

    pairs = parser.delimited("(", assignment)
    return [name for name, _ in pairs], [initial for _, initial in pairs]


def _print_assignments(printer: Printer, names: Sequence[Value], initial: Sequence[Value]) -> str:
    pairs = (f"{printer.value(name)} = {printer.value(value)}" for name, value in zip(names, initial, strict=True))
    return f"({', '.join(pairs)})"


directive("assignments", _parse_assignments, _print_assignments, starts=lambda parser: parser.token == "(")
# A single type may leave out the parentheses.
directive("results", lambda parser, draft: (parser.result_types(),), lambda printer, types: f"({format_types(types)})")

form(
    "scf.for",
    "{#unsignedCmp}? %counter = $lower to $upper step $step {iter_args@assignments(%carried*, $iter_args*)}?"
    " {-> @results(type($iter_args = %carried = results))}? {: type(%counter = $lower = $upper = $step)}? ^body",
    unsignedCmp=keyword("unsigned"),
    counter=INDEX,
    body=_BODY,
)
form(
    "scf.if",
    "$condition {-> @results(type(results))}? ^then {else ^otherwise}?",
    condition=BOOL,
    then=_BODY,
    otherwise=_BODY,
)
form(
    "scf.while",
    "{@assignments(%carried*, $initial*)}? : @signature(type($initial = %carried), type(results))"
    " ^before do ^after attr-dict",
    attributes=AFTER_KEYWORD,
)
form("scf.condition", f"($condition) {YIELDED}", condition=BOOL)
form("scf.yield", YIELDED)
