"""The syntax of loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.text.forms.func import parse_yielded, print_yielded
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.scopes import Use
from tensorkiln.ir.text.syntax import define_form
from tensorkiln.ir.types import BOOL, INDEX, Type
from tensorkiln.ir.verifier import UNREADABLE


def _parse_assignments(parser: Parser) -> tuple[list[Use], list[Use]]:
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


def _parse_body(parser: Parser, draft: Draft, arguments: Sequence[tuple[Use, Type]] = ()) -> Region:
    """A region whose `scf.yield` may be left out."""
    region = Region(*(parser.region(arguments).blocks or [Block()]))
    operations = region.blocks[-1].operations
    if not operations or operations[-1].name not in ("scf.yield", "func.return", UNREADABLE):
        operations.append(Operation("scf.yield", (), (), parser.locate(draft.offset)))
    return region


def _print_results(printer: Printer, operation: Operation) -> str:
    return f" -> ({printer.value_types(operation.results)})" if operation.results else ""


def _parse_for(parser: Parser, draft: Draft) -> None:
    if parser.accept("unsigned"):
        draft.attributes["unsignedCmp"] = Unit()
    counter, bounds = parser.new_name(), []
    for keyword in ("=", "to", "step"):
        parser.expect(keyword)
        bounds.append(parser.use())
    names, initial = _parse_assignments(parser) if parser.accept("iter_args") else ([], [])
    if names:
        parser.expect("->", "and the types of the iter_args")
        draft.result_types = parser.result_types()
    type = parser.type() if parser.accept(":") else INDEX
    parser.add_operands(draft, bounds, [type] * 3)
    parser.add_operands(draft, initial, draft.result_types)
    draft.regions = [_parse_body(parser, draft, [(counter, type), *zip(names, draft.result_types, strict=True)])]
    parser.extras(draft)


def _print_for(printer: Printer, operation: Operation) -> str:
    (counter, *carried), (lower, upper, step) = operation.body.arguments, map(printer.value, operation.operands[:3])
    text = " unsigned" if "unsignedCmp" in operation.attributes else ""
    text += f" {printer.value(counter)} = {lower} to {upper} step {step}"
    if carried:
        text += f" iter_args{_print_assignments(printer, carried, operation.operands[3:])}"
    text += _print_results(printer, operation) + ("" if counter.type is INDEX else f" : {format_type(counter.type)}")
    body = printer.region(operation.regions[0], arguments=False, implicit_terminator=True)
    return f"{text} {body}{printer.extras(operation, 'unsignedCmp')}"


def _parse_if(parser: Parser, draft: Draft) -> None:
    parser.add_operands(draft, parser.uses(1), [BOOL])
    draft.result_types = parser.result_types() if parser.accept("->") else []
    draft.regions = [_parse_body(parser, draft), _parse_body(parser, draft) if parser.accept("else") else Region()]
    parser.extras(draft)


def _print_if(printer: Printer, operation: Operation) -> str:
    head = f" {printer.values(operation.operands)}{_print_results(printer, operation)}"
    branches = [printer.region(region, implicit_terminator=True) for region in operation.regions if region.blocks]
    return f"{head} {' else '.join(branches)}{printer.extras(operation)}"


def _parse_while(parser: Parser, draft: Draft) -> None:
    names, initial = _parse_assignments(parser) if parser.token == "(" else ([], [])
    parser.expect(":")
    type = parser.function_type()
    parser.add_operands(draft, initial, type.inputs)
    draft.result_types = type.results
    before = parser.region(list(zip(names, type.inputs, strict=True)))
    parser.expect("do")
    draft.regions = [before, parser.region()]
    parser.extras(draft, "attributes")


def _print_while(printer: Printer, operation: Operation) -> str:
    text = f" {_print_assignments(printer, operation.body.arguments, operation.operands)}" if operation.operands else ""
    before, after = printer.region(operation.regions[0], arguments=False), printer.region(operation.regions[1])
    extras = printer.extras(operation, keyword=" attributes")
    return f"{text} : {printer.signature(operation)} {before} do {after}{extras}"


def _parse_condition(parser: Parser, draft: Draft) -> None:
    parser.add_operands(draft, parser.delimited("(", parser.use), [BOOL])
    parse_yielded(parser, draft)


def _print_condition(printer: Printer, operation: Operation) -> str:
    return f"({printer.value(operation.operands[0])}){print_yielded(printer, operation, 1)}"


define_form("scf.for", parse=_parse_for, print=_print_for)
define_form("scf.if", parse=_parse_if, print=_print_if)
define_form("scf.while", parse=_parse_while, print=_print_while)
define_form("scf.condition", parse=_parse_condition, print=_print_condition)
