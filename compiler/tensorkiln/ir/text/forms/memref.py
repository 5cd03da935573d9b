"""The syntax of `memref`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from tensorkiln.ir.attributes import DenseArray, Elements, SymbolRef, Unit
from tensorkiln.ir.dialects.memref import contents_type
from tensorkiln.ir.dialects.rules import wrong_type
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.segments import SEGMENT_ATTRIBUTES
from tensorkiln.ir.spelling import format_name, format_type, quote
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.scanner import TextError
from tensorkiln.ir.text.scopes import Use
from tensorkiln.ir.text.syntax import define_form
from tensorkiln.ir.types import I32, INDEX, MemRefType, Type

_Shaped = TypeVar("_Shaped", bound=Type)


def parse_type_of_kind(parser: Parser, kind: type[_Shaped]) -> _Shaped:
    start, found = parser.start, parser.type()
    if not isinstance(found, kind):
        raise TextError(wrong_type("the operand", "a memref" if kind is MemRefType else "a vector", found), start)
    return found


def parse_address(parser: Parser) -> list[Use]:
    """`%memory[%i, %j]`"""
    return [parser.use(), *parser.delimited("[", parser.use)]


def print_address(printer: Printer, address: Sequence[Value]) -> str:
    return f"{printer.value(address[0])}[{printer.values(address[1:])}]"


def _parse_hints(parser: Parser, draft: Draft) -> None:
    """Attributes. Newer MLIR writes two of them outside the braces, as `alignment = 4` or `alignment(4)`."""
    while parser.token in ("alignment", "nontemporal"):
        key, closer = parser.advance(), parser.accept("(")
        if not closer:
            parser.expect("=")
        draft.attributes[key] = parser.integer() if key == "alignment" else parser.word("true or false") == "true"
        if closer:
            parser.expect(")")
    parser.extras(draft)


def parse_memory_type(parser: Parser, draft: Draft, address: Sequence[Use]) -> MemRefType:
    """`{attributes} : memref<...>`, which lets the address be added to the operands."""
    _parse_hints(parser, draft)
    parser.expect(":")
    memory = parse_type_of_kind(parser, MemRefType)
    parser.add_operands(draft, address, [memory, *[INDEX] * (len(address) - 1)])
    return memory


def parse_stored(parser: Parser) -> tuple[Use, list[Use]]:
    value = parser.use()
    parser.expect(",")
    return value, parse_address(parser)


def _tail(printer: Printer, operation: Operation, typed: Value, *omit: str) -> str:
    return f"{printer.extras(operation, *omit)} : {format_type(typed.type)}"


def _parse_load(parser: Parser, draft: Draft) -> None:
    draft.result_types = [parse_memory_type(parser, draft, parse_address(parser)).dtype]


def _print_load(printer: Printer, operation: Operation) -> str:
    return f" {print_address(printer, operation.operands)}{_tail(printer, operation, operation.operands[0])}"


def _parse_store(parser: Parser, draft: Draft) -> None:
    value, address = parse_stored(parser)
    memory = parse_memory_type(parser, draft, address)
    draft.operands.insert(0, parser.scopes.resolve(value, memory.dtype))


def _print_store(printer: Printer, operation: Operation) -> str:
    value, *address = operation.operands
    return f" {printer.value(value)}, {print_address(printer, address)}{_tail(printer, operation, address[0])}"


def _parse_allocation(parser: Parser, draft: Draft) -> None:
    sizes = parser.delimited("(", parser.use)
    symbols = parser.delimited("[", parser.use) if parser.token == "[" else []
    draft.attributes["operandSegmentSizes"] = DenseArray(I32, (len(sizes), len(symbols)))
    _parse_hints(parser, draft)
    parser.add_operands(draft, sizes + symbols, [INDEX] * len(sizes + symbols))
    draft.result_types = [parser.colon_type()]


def _print_allocation(printer: Printer, operation: Operation) -> str:
    return f"({printer.values(operation.operands)}){_tail(printer, operation, operation.result, *SEGMENT_ATTRIBUTES)}"


def _parse_dealloc(parser: Parser, draft: Draft) -> None:
    parse_memory_type(parser, draft, parser.uses(1))


def _print_dealloc(printer: Printer, operation: Operation) -> str:
    return f" {printer.values(operation.operands)}{_tail(printer, operation, operation.operands[0])}"


def _parse_dim(parser: Parser, draft: Draft) -> None:
    parser.extras(draft)
    parse_memory_type(parser, draft, parser.uses(2))
    draft.result_types = [INDEX]


def _print_dim(printer: Printer, operation: Operation) -> str:
    type = format_type(operation.operands[0].type)
    return f"{printer.extras(operation)} {printer.values(operation.operands)} : {type}"


def _parse_copy(parser: Parser, draft: Draft) -> None:
    uses = parser.uses(2)
    parser.extras(draft)
    source = parser.colon_type()
    parser.expect("to")
    parser.add_operands(draft, uses, [source, parser.type()])


def _print_copy(printer: Printer, operation: Operation) -> str:
    source, target = operation.operands
    return f" {printer.values(operation.operands)}{_tail(printer, operation, source)} to {format_type(target.type)}"


def _parse_global(parser: Parser, draft: Draft) -> None:
    attributes = draft.attributes
    if parser.at_string:
        attributes["sym_visibility"] = parser.string()
    if parser.accept("constant"):
        attributes["constant"] = Unit()
    attributes["sym_name"] = parser.symbol()
    parser.expect(":")
    start, attributes["type"] = parser.start, parser.type()
    contents = contents_type(attributes["type"])
    if contents is None:
        raise TextError(wrong_type("the type", "a statically shaped memref", attributes["type"]), start)
    if parser.accept("="):
        attributes["initial_value"] = Unit() if parser.accept("uninitialized") else parser.constant(contents)
    _parse_hints(parser, draft)


def _print_global(printer: Printer, operation: Operation) -> str:
    attributes = operation.attributes
    text = f" {quote(attributes['sym_visibility'])}" if "sym_visibility" in attributes else ""
    text += " constant" if "constant" in attributes else ""
    text += f" @{format_name(attributes['sym_name'])} : {format_type(attributes['type'])}"
    if (initial := attributes.get("initial_value")) is not None:
        text += f" = {printer.contents(initial) if isinstance(initial, Elements) else 'uninitialized'}"
    return text + printer.extras(operation, "sym_visibility", "constant", "sym_name", "type", "initial_value")


def _parse_get_global(parser: Parser, draft: Draft) -> None:
    draft.attributes["name"] = SymbolRef(parser.symbol())
    draft.result_types = [parser.colon_type()]
    parser.extras(draft)


def _print_get_global(printer: Printer, operation: Operation) -> str:
    name = printer.attribute(operation.attributes["name"])
    return f" {name} : {format_type(operation.result.type)}{printer.extras(operation, 'name')}"


define_form("memref.load", parse=_parse_load, print=_print_load)
define_form("memref.store", parse=_parse_store, print=_print_store)
define_form("memref.alloc", "memref.alloca", parse=_parse_allocation, print=_print_allocation)
define_form("memref.dealloc", parse=_parse_dealloc, print=_print_dealloc)
define_form("memref.dim", parse=_parse_dim, print=_print_dim)
define_form("memref.copy", parse=_parse_copy, print=_print_copy)
define_form("memref.global", parse=_parse_global, print=_print_global)
define_form("memref.get_global", parse=_parse_get_global, print=_print_get_global)
