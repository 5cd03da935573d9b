"""The syntax of torch-mlir's ONNX form."""

from __future__ import annotations

from tensorkiln.ir.dialects.torch import NONE
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.spelling import format_type, quote
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.syntax import define_form


def _parse_operator(parser: Parser, draft: Draft) -> None:
    draft.attributes["name"] = parser.string("the operator's name, in quotes")
    uses = parser.delimited("(", parser.use)
    parser.extras(draft)
    parser.signature(draft, uses)
    if parser.token == "{":
        draft.regions = parser.separated(parser.region)


def _print_operator(printer: Printer, operation: Operation) -> str:
    text = f" {quote(operation.attributes['name'])}({printer.values(operation.operands)})"
    text += f"{printer.extras(operation, 'name')} : {printer.signature(operation)}"
    return f"{text} {', '.join(map(printer.region, operation.regions))}" if operation.regions else text


def _parse_literal(parser: Parser, draft: Draft) -> None:
    parser.expect("(")
    draft.attributes["value"] = parser.attribute()
    parser.expect(")")
    parser.extras(draft)
    draft.result_types = [parser.colon_type()]


def _print_literal(printer: Printer, operation: Operation) -> str:
    value = printer.attribute(operation.attributes["value"])
    return f"({value}){printer.extras(operation, 'value')} : {format_type(operation.result.type)}"


def _parse_none(parser: Parser, draft: Draft) -> None:
    parser.extras(draft)
    draft.result_types = [NONE]


define_form("torch.operator", parse=_parse_operator, print=_print_operator)
define_form("torch.vtensor.literal", parse=_parse_literal, print=_print_literal)
define_form("torch.constant.none", parse=_parse_none, print=lambda printer, operation: printer.extras(operation))
