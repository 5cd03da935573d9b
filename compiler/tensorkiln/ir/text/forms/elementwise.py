"""The syntax of `arith` and `math`."""

from __future__ import annotations

from functools import partial

from tensorkiln.ir.attributes import Number, OpaqueAttribute, Unit
from tensorkiln.ir.dialects import arith, math
from tensorkiln.ir.dialects.rules import mask_of
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.syntax import NORMALISERS, define_form
from tensorkiln.ir.types import BOOL, F64, I64

_FLAG_SETS = {"fastmath": "fastmath", "overflow": "overflowFlags"}
_UNIT_FLAGS = {"exact": "isExact", "nneg": "nonNeg"}


def parse_flags(parser: Parser, draft: Draft) -> None:
    """Such as `fastmath<fast>` or `exact`, and then any other attributes."""
    parser.accept("to_nearest_even")
    if parser.token in _UNIT_FLAGS:
        draft.attributes[_UNIT_FLAGS[parser.advance()]] = Unit()
    if parser.token in _FLAG_SETS:
        key = _FLAG_SETS[parser.token]
        draft.attributes[key] = OpaqueAttribute(f"#arith.{parser.opaque_text()}")
    parser.extras(draft)


def print_flags(printer: Printer, operation: Operation, *omit: str) -> str:
    for keyword, key in _FLAG_SETS.items():
        flags = operation.attributes.get(key)
        if isinstance(flags, OpaqueAttribute) and flags.text.startswith(f"#arith.{keyword}<"):
            shown = "" if flags.text.endswith("<none>") else f" {flags.text.removeprefix('#arith.')}"
            return shown + printer.extras(operation, key, *omit)
    return printer.extras(operation, *omit)


def _as_number(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(value, I64 if isinstance(value, int) else F64)
    return value


def _parse_constant(parser: Parser, draft: Draft) -> None:
    parser.extras(draft)
    start, value = parser.start, _as_number(parser.attribute())
    if (type := arith.constant_type(value)) is None:
        raise parser.error("expected an integer, float, or elements attribute", start)
    draft.attributes["value"] = value
    draft.result_types = [type]


def _print_constant(printer: Printer, operation: Operation) -> str:
    return f"{printer.extras(operation, 'value')} {printer.attribute(operation.attributes['value'])}"


def _type_constant(operation: Operation) -> None:
    if "value" in operation.attributes:
        operation.attributes["value"] = _as_number(operation.attributes["value"])


def _parse_same_types(count: int, parser: Parser, draft: Draft) -> None:
    uses = parser.uses(count)
    parse_flags(parser, draft)
    draft.result_types = [parser.colon_type()]
    parser.add_operands(draft, uses, [*draft.result_types] * count)


def _print_same_types(printer: Printer, operation: Operation) -> str:
    operands = printer.values(operation.operands)
    return f" {operands}{print_flags(printer, operation)} : {format_type(operation.result.type)}"


def _parse_comparison(parser: Parser, draft: Draft) -> None:
    predicates = arith.PREDICATES[draft.name]
    start, predicate = parser.start, parser.name("a predicate")
    if predicate not in predicates:
        raise parser.error(f"expected one of the predicates {', '.join(predicates)}, but found '{predicate}'", start)
    draft.attributes["predicate"] = predicates.index(predicate)
    parser.expect(",")
    _parse_same_types(2, parser, draft)
    draft.result_types = [mask_of(draft.result_types[0])]


def _print_comparison(printer: Printer, operation: Operation) -> str:
    predicate = arith.PREDICATES[operation.name][operation.attributes["predicate"]]
    flags, type = print_flags(printer, operation, "predicate"), format_type(operation.operands[0].type)
    return f" {predicate}, {printer.values(operation.operands)}{flags} : {type}"


def _parse_select(parser: Parser, draft: Draft) -> None:
    uses = parser.uses(3)
    parser.extras(draft)
    first = parser.colon_type()
    condition, result = (first, parser.type()) if parser.accept(",") else (BOOL, first)
    parser.add_operands(draft, uses, [condition, result, result])
    draft.result_types = [result]


def _print_select(printer: Printer, operation: Operation) -> str:
    typed = operation.operands[1:2] if operation.operands[0].type is BOOL else operation.operands[:2]
    return f" {printer.values(operation.operands)}{printer.extras(operation)} : {printer.value_types(typed)}"


def _parse_cast(parser: Parser, draft: Draft) -> None:
    uses = parser.uses(1)
    parse_flags(parser, draft)
    parser.add_operands(draft, uses, [parser.colon_type()])
    parser.expect("to")
    draft.result_types = [parser.type()]


def _print_cast(printer: Printer, operation: Operation) -> str:
    types = f"{printer.value_types(operation.operands)} to {format_type(operation.result.type)}"
    return f" {printer.values(operation.operands)}{print_flags(printer, operation)} : {types}"


_OPERAND_COUNTS = {
    **{f"arith.{name}": 2 for name in (*arith.INTEGER_BINARY, *arith.FLOAT_BINARY)},
    **{f"math.{name}": count for name, (count, _) in math.SIGNATURES.items()},
    "arith.negf": 1,
    "vector.fma": 3,
}
for _name, _count in _OPERAND_COUNTS.items():
    define_form(_name, parse=partial(_parse_same_types, _count), print=_print_same_types)
define_form("arith.constant", parse=_parse_constant, print=_print_constant)
define_form(*arith.PREDICATES, parse=_parse_comparison, print=_print_comparison)
define_form("arith.select", parse=_parse_select, print=_print_select)
define_form(*(f"arith.{name}" for name in arith.CASTS), parse=_parse_cast, print=_print_cast)
define_form("memref.cast", "vector.broadcast", parse=_parse_cast, print=_print_cast)
NORMALISERS["arith.constant"] = _type_constant
