"""The syntax of modules, functions, calls and terminators."""

from __future__ import annotations

from typing import Any

from tensorkiln.ir.attributes import SymbolRef, Unit
from tensorkiln.ir.dialects.func import VISIBILITIES
from tensorkiln.ir.operations import Block, Operation, Region
from tensorkiln.ir.spelling import format_name, format_results, format_type
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer, function_attributes
from tensorkiln.ir.text.scopes import Use
from tensorkiln.ir.text.syntax import NAME_ATTRIBUTE, NORMALISERS, define_form
from tensorkiln.ir.types import FunctionType, Type

_SPELLED_OUT = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")


def _parse_module(parser: Parser, draft: Draft) -> None:
    if parser.token.startswith("@"):
        draft.attributes["sym_name"] = parser.symbol()
    parser.extras(draft, "attributes")
    draft.regions = [Region(*(parser.region().blocks or [Block()]))]


def _print_module(printer: Printer, operation: Operation) -> str:
    name = f" @{format_name(operation.attributes['sym_name'])}" if "sym_name" in operation.attributes else ""
    extras = printer.extras(operation, "sym_name", keyword=" attributes")
    return f"{name}{extras} {printer.region(operation.regions[0], arguments=False)}"


def _parse_function(parser: Parser, draft: Draft) -> None:
    if parser.token in VISIBILITIES:
        draft.attributes["sym_visibility"] = parser.advance()
    draft.attributes["sym_name"] = parser.symbol()
    named: list[tuple[Use, Type]] = []

    def result() -> tuple[Type, dict[str, Any]]:
        return parser.type(), parser.dictionary() if parser.token == "{" else {}

    def argument() -> tuple[Type, dict[str, Any]]:
        name = parser.new_name() if parser.token.startswith("%") else None
        if name is not None:
            parser.expect(":", "and the argument's type")
        type, attributes = result()
        if name is not None:
            named.append((name, type))
        parser.skip_location()
        return type, attributes

    inputs, results = parser.delimited("(", argument), []
    if parser.accept("->"):
        results = parser.delimited("(", result) if parser.token == "(" else [(parser.type(), {})]
    draft.attributes["function_type"] = FunctionType(*(tuple(type for type, _ in each) for each in (inputs, results)))
    for key, listed in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(attributes for _, attributes in listed):
            draft.attributes[key] = tuple(attributes for _, attributes in listed)
    parser.extras(draft, "attributes")
    draft.regions = [Region(*(parser.region(named).blocks or [Block()])) if parser.token == "{" else Region()]


def _print_function(printer: Printer, operation: Operation) -> str:
    attributes, (region,) = function_attributes(operation), operation.regions
    type = attributes["function_type"]

    def annotated(texts: list[str], key: str) -> str:
        extras = attributes.get(key) or [{}] * len(texts)
        return ", ".join(text + printer.optional_dictionary(extra) for text, extra in zip(texts, extras, strict=True))

    inputs = map(printer.typed_value, operation.body.arguments) if region.blocks else map(format_type, type.inputs)
    text = f" {attributes['sym_visibility']}" if "sym_visibility" in attributes else ""
    text += f" @{format_name(attributes['sym_name'])}({annotated(list(inputs), 'arg_attrs')})"
    if any(attributes.get("res_attrs", ())):
        text += f" -> ({annotated(list(map(format_type, type.results)), 'res_attrs')})"
    elif type.results:
        text += f" -> {format_results(type.results)}"
    text += printer.extras(operation, *_SPELLED_OUT, keyword=" attributes")
    return f"{text} {printer.region(region, arguments=False)}" if region.blocks else text


def _take_argument_names(function: Operation) -> None:
    if "type" in function.attributes and "function_type" not in function.attributes:
        function.attributes["function_type"] = function.attributes.pop("type")
    listed, blocks = function.attributes.get("arg_attrs"), function.blocks()
    if not blocks or not isinstance(listed, tuple) or len(listed) != len(blocks[0].arguments):
        return
    remaining = []
    for argument, attributes in zip(blocks[0].arguments, listed, strict=True):
        if isinstance(attributes, dict) and isinstance(attributes.get(NAME_ATTRIBUTE), str):
            attributes = dict(attributes)
            argument.name = attributes.pop(NAME_ATTRIBUTE)
        remaining.append(attributes)
    function.attributes["arg_attrs"] = tuple(remaining)
    if all(attributes == {} for attributes in remaining):
        del function.attributes["arg_attrs"]


def _parse_call(parser: Parser, draft: Draft) -> None:
    draft.attributes["callee"] = SymbolRef(parser.symbol())
    uses = parser.delimited("(", parser.use)
    if parser.token == "<":
        draft.attributes |= dict.fromkeys(parser.delimited("<", lambda: parser.word("a property")), Unit())
    parser.extras(draft)
    parser.signature(draft, uses)


def _print_call(printer: Printer, operation: Operation) -> str:
    call = f"{printer.attribute(operation.attributes['callee'])}({printer.values(operation.operands)})"
    return f" {call}{printer.extras(operation, 'callee')} : {printer.signature(operation)}"


def parse_yielded(parser: Parser, draft: Draft) -> None:
    """`{attributes} %a, %b : type, type`, each part of which is optional."""
    parser.extras(draft)
    if parser.token.startswith("%"):
        uses = parser.separated(parser.use)
        parser.expect(":", "and the operands' types")
        parser.add_operands(draft, uses, parser.separated(parser.type))


def print_yielded(printer: Printer, operation: Operation, first: int = 0) -> str:
    values = operation.operands[first:]
    return printer.extras(operation) + (f" {printer.values(values)} : {printer.value_types(values)}" if values else "")


define_form("builtin.module", parse=_parse_module, print=_print_module)
define_form("func.func", parse=_parse_function, print=_print_function)
define_form("func.call", parse=_parse_call, print=_print_call)
define_form("func.return", "scf.yield", "torch.operator_terminator", parse=parse_yielded, print=print_yielded)
NORMALISERS["func.func"] = _take_argument_names
