"""Reads attributes and locations."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tensorkiln.diagnostics import Location
from tensorkiln.ir import attributes
from tensorkiln.ir.attributes import Elements, NonFinite, OpaqueAttribute
from tensorkiln.ir.spelling import format_name, format_type
from tensorkiln.ir.text import constants, scalars
from tensorkiln.ir.text.constants import Layout, Literal
from tensorkiln.ir.text.resources import Resources
from tensorkiln.ir.text.type_parser import TypeParser
from tensorkiln.ir.types import BOOL, F64, I64, DType, Kind, Type

_CONSTANTS = ("dense", "sparse", "dense_resource")
_OPAQUE_WORDS = ("affine_map", "affine_set", "strided", "opaque")
_FLOAT = re.compile(r"-?[0-9]+[.eE]")
_SIMPLE_DICTIONARY = re.compile(r"\{[^{}\n]{0,1000}\}")
_EMPTY = Literal([], (0,))
UNKNOWN_LOCATION = Location("")


class AttributeParser(TypeParser):
    def __init__(self, text: str, file: str, first_line: int) -> None:
        super().__init__(text, file, first_line)
        self.resources = Resources(self)

    def attribute(self) -> Any:
        token = self.token
        if self.at_number:
            return self._number()
        if self.at_string:
            text = self.string()
            if self.accept(":"):
                self.type()
            return text
        if token == "[":
            return tuple(self.delimited("[", self.attribute))
        if token == "{":
            return self.dictionary()
        if token in ("true", "false"):
            return self.advance() == "true"
        if token in _CONSTANTS:
            return self.constant()
        if token.startswith("@"):
            return self._symbol_reference()
        if token.startswith("#") and token not in ("#", "#-}"):
            return self._dialect_attribute()
        if self.accept("unit"):
            return attributes.Unit()
        if self.accept("array"):
            return self._dense_array()
        if token == "loc":
            return self.location()
        if token in _OPAQUE_WORDS:
            return OpaqueAttribute(self.opaque_text())
        if not self.at_type:
            raise self.expected("attribute value")
        return self.type()

    def dictionary(self) -> dict[str, Any]:
        """The result may be shared, like any attribute, and must not be changed."""
        return self.remembering(_SIMPLE_DICTIONARY, self._dictionary)

    def _dictionary(self) -> dict[str, Any]:
        found: dict[str, Any] = {}

        def entry() -> None:
            start, key = self.start, self.name("attribute name")
            if key in found or not key:
                raise self.error(f"duplicate key '{key}' in dictionary attribute" if key else "empty name", start)
            found[key] = self.attribute() if self.accept("=") else attributes.Unit()

        self.delimited("{", entry)
        return found

    def _number(self) -> Any:
        start, literal = self.start, self.advance()
        type = self.type() if self.accept(":") else F64 if _FLOAT.match(literal) else I64
        value = self._scalar(literal, type, start)
        if type is BOOL:
            return bool(value)
        assert isinstance(type, DType)
        return value if type in (I64, F64) else attributes.Number(value, type)

    def _scalar(self, literal: str, type: Type, start: int) -> int | float:
        if not isinstance(type, DType) or type.kind in (Kind.COMPLEX, Kind.STRING):
            raise self.error(f"a number cannot have the type '{format_type(type)}'", start, "invalid-constant")
        with self.blaming(start):
            if not type.is_float:
                value = scalars.parse_integer(literal, type)
                return value if type is I64 else scalars.wrap_integer(value, type)
            number = scalars.parse_float(literal, type)
        return number if isinstance(number, NonFinite) else float(scalars.pack_floats([number], type)[0])

    def _dense_array(self) -> attributes.DenseArray:
        self.expect("<")
        start, dtype = self.start, self.type()
        if not isinstance(dtype, DType):
            raise self.error("expected integer or float type", start)

        def element() -> int | float:
            if not self.at_number and self.token not in ("true", "false"):
                raise self.expected("a number")
            return self._scalar(self.advance(), dtype, start)

        values = self.separated(element) if self.accept(":") else []
        self.expect(">")
        return attributes.DenseArray(dtype, tuple(values))

    def _symbol_reference(self) -> Any:
        path = [self.symbol()]
        while self.text.startswith("::", self.start):
            self.seek(self.start + 2)
            path.append(self.symbol())
        if len(path) == 1:
            return attributes.SymbolRef(path[0])
        return OpaqueAttribute("::".join(f"@{format_name(name)}" for name in path))

    def _dialect_attribute(self) -> Any:
        start = self.start
        if "." not in self.token and not self.text.startswith("<", self.end):
            return self.aliases.use(self.advance(), start)
        if self.accept("#tk.none"):
            return None
        if self.accept("#tk.dim"):
            self.expect("<")
            dim = self.dim()
            self.expect(">")
            return dim
        if self.accept("#tk.dict"):
            try:
                (pairs,) = self.delimited("<", self.attribute)
                return dict(pairs)
            except (TypeError, ValueError):
                raise self.error("a #tk.dict holds one list of [key, value] pairs", start) from None
        text = self.opaque_text()
        return OpaqueAttribute(f"{text} : {format_type(self.type())}" if self.accept(":") else text)

    def constant(self, type: Type | None = None) -> Elements:
        """`dense<...>`, `sparse<...>` or `dense_resource<...>`. Its type follows it, unless it is given."""
        start, kind = self.start, self.token
        if kind not in _CONSTANTS:
            raise self.expected("a dense, sparse or dense_resource constant")
        self.advance()
        self.expect("<", f"after '{kind}'")
        name, first, second = "", _EMPTY, _EMPTY
        if kind == "dense_resource":
            name = self.name("a resource's name")
        elif self.token != ">":
            first = self._literal()
            if kind == "sparse":
                self.expect(",", "and the values")
                second = self._literal()
        self.expect(">")
        with self.blaming(start):
            layout = Layout.of(type or self.colon_type())
            if kind == "dense":
                return Elements.of(constants.literal_array(first, layout), layout.type)
            if kind == "sparse":
                return constants.sparse_elements(first, second, layout)
        return self.resources.use(name, layout, start)

    def _literal(self) -> Literal:
        if self.at_string and self.token != '"':
            return Literal([self.advance()], None)
        with self.blaming(self.start):
            literal, end = constants.scan_literal(self.text, self.start)
        self.seek(end)
        return literal

    def location(self) -> Location:
        self.expect("loc")
        self.expect("(", "in location")
        location = self._location_body()
        self.expect(")", "in location")
        return location

    def aliased_location(self, name: str, offset: int) -> Location:
        location = self.aliases.use(name, offset)
        if not isinstance(location, Location):
            raise self.error(f"expected location, but '{name}' is another attribute", offset)
        return location

    def _location_body(self) -> Location:
        start = self.start
        self.descend()
        if self.token.startswith("#"):
            location = self.aliased_location(self.advance(), start)
        elif self.accept("unknown"):
            location = UNKNOWN_LOCATION
        elif self.accept("callsite"):
            self.expect("(")
            location = self._location_body()
            self.expect("at")
            self._location_body()
            self.expect(")")
        elif self.accept("fused"):
            location = self._fused_location()
        else:
            location = self._named_location(self.string("a location"))
        self.depth -= 1
        return location

    def _named_location(self, name: str) -> Location:
        if not self.accept(":"):
            inner = self.delimited("(", self._location_body) if self.token == "(" else []
            return replace(inner[0] if inner else UNKNOWN_LOCATION, node=name)
        line, column = self.integer(), self.integer() if self.accept(":") else 0
        if self.accept("to"):
            while self.at_number or self.token == ":":
                self.advance()
        return Location(name, line or None, column or None)

    def _fused_location(self) -> Location:
        op = None
        if self.accept("<"):
            if self.accept("#tk.op"):
                op = "".join(self.delimited("<", self.string))
            else:
                self.attribute()
            self.expect(">")
        location = Location.fuse(self.delimited("[", self._location_body) or [UNKNOWN_LOCATION])
        return location if op is None else replace(location, op=op)
