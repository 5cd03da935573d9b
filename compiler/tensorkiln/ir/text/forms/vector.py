"""The syntax of `vector`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.attributes import DenseArray, OpaqueAttribute
from tensorkiln.ir.dialects.vector import DYNAMIC_POSITION, reduction_kind, shuffled_type
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.text.forms.elementwise import parse_flags, print_flags
from tensorkiln.ir.text.forms.memref import (
    parse_address,
    parse_memory_type,
    parse_stored,
    parse_type_of_kind,
    print_address,
)
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.scopes import Use
from tensorkiln.ir.text.syntax import define_form
from tensorkiln.ir.types import I64, INDEX, Type, VectorType


def _more_types(parser: Parser) -> list[Type]:
    parser.expect(",")
    return parser.separated(parser.type)


def _parse_load(parser: Parser, draft: Draft) -> None:
    parse_memory_type(parser, draft, parse_address(parser))
    draft.result_types = _more_types(parser)


def _print_load(printer: Printer, operation: Operation) -> str:
    types = printer.value_types([operation.operands[0], operation.result])
    return f" {print_address(printer, operation.operands)}{printer.extras(operation)} : {types}"


def _parse_store(parser: Parser, draft: Draft) -> None:
    value, address = parse_stored(parser)
    parse_memory_type(parser, draft, address)
    parser.add_operands(draft, [value], _more_types(parser))
    draft.operands.insert(0, draft.operands.pop())


def _print_store(printer: Printer, operation: Operation) -> str:
    value, *address = operation.operands
    types = printer.value_types([address[0], value])
    return f" {printer.value(value)}, {print_address(printer, address)}{printer.extras(operation)} : {types}"


def _parse_masked(parser: Parser, draft: Draft) -> None:
    """`%base[%i] [%offsets], %mask, %value : types into type`, where only a gather has offsets."""
    address = parse_address(parser)
    offsets = parser.delimited("[", parser.use) if draft.name == "vector.gather" else []
    parser.expect(",")
    others = offsets + parser.uses(2)
    parse_memory_type(parser, draft, address)
    parser.add_operands(draft, others, _more_types(parser))
    if draft.name != "vector.maskedstore":
        parser.expect("into")
        draft.result_types = [parser.type()]


def _print_masked(printer: Printer, operation: Operation) -> str:
    operands = operation.operands
    split = len(operands) - (3 if operation.name == "vector.gather" else 2)
    text = f" {print_address(printer, operands[:split])}"
    text += "".join(f" [{printer.value(offsets)}]" for offsets in operands[split:-2])
    text += f", {printer.values(operands[-2:])}{printer.extras(operation)}"
    text += f" : {printer.value_types([operands[0], *operands[split:]])}"
    return text + (f" into {printer.value_types(operation.results)}" if operation.results else "")


def _parse_position(parser: Parser, draft: Draft) -> list[Use]:
    listed = parser.delimited("[", lambda: parser.use() if parser.token.startswith("%") else parser.integer())
    static = tuple(DYNAMIC_POSITION if isinstance(index, Use) else index for index in listed)
    draft.attributes["static_position"] = DenseArray(I64, static)
    parser.extras(draft)
    return [index for index in listed if isinstance(index, Use)]


def _print_position(printer: Printer, operation: Operation, dynamic: Sequence[Value]) -> str:
    names = map(printer.value, dynamic)
    static = operation.attributes["static_position"].values
    listed = [next(names) if index == DYNAMIC_POSITION else str(index) for index in static]
    return f"[{', '.join(listed)}]{printer.extras(operation, 'static_position')}"


def _parse_extract(parser: Parser, draft: Draft) -> None:
    source, dynamic = parser.use(), _parse_position(parser, draft)
    draft.result_types = [parser.colon_type()]
    parser.expect("from")
    parser.add_operands(draft, [source, *dynamic], [parser.type(), *[INDEX] * len(dynamic)])


def _print_extract(printer: Printer, operation: Operation) -> str:
    source, *dynamic = operation.operands
    types = f"{format_type(operation.result.type)} from {format_type(source.type)}"
    return f" {printer.value(source)}{_print_position(printer, operation, dynamic)} : {types}"


def _parse_insert(parser: Parser, draft: Draft) -> None:
    uses, dynamic = parser.uses(2), _parse_position(parser, draft)
    part = parser.colon_type()
    parser.expect("into")
    draft.result_types = [parser.type()]
    parser.add_operands(draft, uses + dynamic, [part, *draft.result_types, *[INDEX] * len(dynamic)])


def _print_insert(printer: Printer, operation: Operation) -> str:
    part, whole, *dynamic = operation.operands
    types = f"{format_type(part.type)} into {format_type(whole.type)}"
    return f" {printer.values([part, whole])} {_print_position(printer, operation, dynamic)} : {types}"


def _parse_shuffle(parser: Parser, draft: Draft) -> None:
    uses, mask = parser.uses(2), parser.delimited("[", parser.integer)
    draft.attributes["mask"] = DenseArray(I64, tuple(mask))
    parser.extras(draft)
    parser.expect(":")
    first = parse_type_of_kind(parser, VectorType)
    parser.add_operands(draft, uses, [first, *_more_types(parser)])
    draft.result_types = [shuffled_type(first, len(mask))]


def _print_shuffle(printer: Printer, operation: Operation) -> str:
    mask = f"{list(operation.attributes['mask'].values)}{printer.extras(operation, 'mask')}"
    return f" {printer.values(operation.operands)} {mask} : {printer.value_types(operation.operands)}"


def _parse_reduction(parser: Parser, draft: Draft) -> None:
    parser.expect("<")
    draft.attributes["kind"] = OpaqueAttribute(f"#vector.kind<{parser.word('a kind of reduction')}>")
    parser.expect(">")
    parser.expect(",")
    uses = parser.separated(parser.use)
    parse_flags(parser, draft)
    source = parser.colon_type()
    parser.expect("into")
    draft.result_types = [parser.type()]
    parser.add_operands(draft, uses, [source, *[*draft.result_types] * (len(uses) - 1)])


def _print_reduction(printer: Printer, operation: Operation) -> str:
    operands = f"{printer.values(operation.operands)}{print_flags(printer, operation, 'kind')}"
    types = f"{format_type(operation.operands[0].type)} into {format_type(operation.result.type)}"
    return f" <{reduction_kind(operation)}>, {operands} : {types}"


def _parse_from_elements(parser: Parser, draft: Draft) -> None:
    uses = parser.separated(parser.use)
    parser.extras(draft)
    parser.expect(":")
    type = parse_type_of_kind(parser, VectorType)
    parser.add_operands(draft, uses, [type.dtype] * len(uses))
    draft.result_types = [type]


def _print_from_elements(printer: Printer, operation: Operation) -> str:
    return f" {printer.values(operation.operands)}{printer.extras(operation)} : {format_type(operation.result.type)}"


define_form("vector.load", parse=_parse_load, print=_print_load)
define_form("vector.store", parse=_parse_store, print=_print_store)
define_form("vector.maskedload", "vector.maskedstore", "vector.gather", parse=_parse_masked, print=_print_masked)
define_form("vector.extract", parse=_parse_extract, print=_print_extract)
define_form("vector.insert", parse=_parse_insert, print=_print_insert)
define_form("vector.shuffle", parse=_parse_shuffle, print=_print_shuffle)
define_form("vector.reduction", parse=_parse_reduction, print=_print_reduction)
define_form("vector.from_elements", parse=_parse_from_elements, print=_print_from_elements)
