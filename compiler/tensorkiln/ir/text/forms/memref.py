"""The syntax of `memref`."""

from __future__ import annotations

from tensorkiln.ir.attributes import Elements, Unit
from tensorkiln.ir.dialects.memref import contents_type
from tensorkiln.ir.dialects.rules import wrong_type
from tensorkiln.ir.text.forms.elementwise import CAST, FLAGS
from tensorkiln.ir.text.grammar import form
from tensorkiln.ir.text.grammar.directives import (
    IN_BRACES,
    SYMBOL,
    SYMBOL_REFERENCE,
    Dictionary,
    Spelling,
    directive,
    keyword,
    string,
)
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer
from tensorkiln.ir.text.scanner import TextError
from tensorkiln.ir.types import INDEX, MemRefType, Type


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


def _parse_static_type(parser: Parser, draft: Draft) -> Type:
    start, type = parser.start, parser.type()
    if contents_type(type) is None:
        raise TextError(wrong_type("the type", "a statically shaped memref", type), start)
    return type


def _parse_contents(parser: Parser, draft: Draft) -> Unit | Elements:
    return Unit() if parser.accept("uninitialized") else parser.constant(contents_type(draft.attributes["type"]))


def _print_contents(printer: Printer, contents: Unit | Elements) -> str:
    return printer.contents(contents) if isinstance(contents, Elements) else "uninitialized"


_HINTS = Dictionary(_parse_hints, Printer.extras, *IN_BRACES.examples)
# What is known of `$base[$indices*]`.
ACCESS = {"base": MemRefType, "indices": INDEX, "attributes": _HINTS}
# A second place where attributes are read, and none are printed.
directive("hints", _parse_hints, lambda printer: "")

form("memref.load", "$base[$indices*] : type($base)", result=lambda base: base.dtype, **ACCESS)
form("memref.store", "$value, $base[$indices*] : type($base)", value=lambda base: base.dtype, **ACCESS)
form(
    ["memref.alloc", "memref.alloca"],
    "($sizes*){[$symbols*]}? : type(result)",
    sizes=INDEX,
    symbols=INDEX,
    attributes=_HINTS,
)
form("memref.dealloc", "$base : type($base)", base=MemRefType, attributes=_HINTS)
form("memref.dim", "attr-dict $base, $axis@hints() : type($base)", base=MemRefType, axis=INDEX, result=INDEX)
form("memref.copy", "$source, $target : type($source) to type($target)")
form("memref.cast", CAST, attributes=FLAGS)
form(
    "memref.global",
    "{#sym_visibility}? {#constant}? #sym_name : #type {= #initial_value}? attr-dict",
    sym_visibility=string("a visibility", "private"),
    constant=keyword("constant"),
    sym_name=SYMBOL,
    type=Spelling(_parse_static_type, Printer.attribute, "memref<2xi8>"),
    initial_value=Spelling(_parse_contents, _print_contents, "uninitialized", "dense<[1, 2]>"),
    attributes=_HINTS,
)
form("memref.get_global", "#name : type(result) attr-dict", name=SYMBOL_REFERENCE)
