"""The names of values and blocks while text is read. Either may be used before it is defined."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorkiln.diagnostics import InvalidError, Note
from tensorkiln.ir.operations import Block, Value
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.text.scanner import Scanner, TextError
from tensorkiln.ir.text.syntax import SsaName
from tensorkiln.ir.types import OpaqueType, Type

# The type of a value that has been complained of. Its uses are not.
POISON = OpaqueType("!tk.poison")


class Use(NamedTuple):
    """A value's name as an operand, such as `%4#1`, before its type is known."""

    name: str
    offset: int


class _RegionScope:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.blocks: dict[str, Block] = {}
        self.undefined_blocks: dict[str, int] = {}


class Scopes:
    def __init__(self, scanner: Scanner, report: Callable[[TextError], None]) -> None:
        self._scanner, self._report = scanner, report
        self._regions = [_RegionScope()]
        self._values: dict[str, tuple[list[Value], int]] = {}
        self._early: dict[str, dict[int, tuple[Value, Use]]] = {}

    def enter(self) -> None:
        self._regions.append(_RegionScope())

    def leave(self) -> None:
        region = self._regions.pop()
        for name in region.names:
            del self._values[name]
        for label, offset in region.undefined_blocks.items():
            self._report(self._scanner.error(f"reference to an undefined block '{label}'", offset, "undefined-value"))

    def block(self, label: Use, *, defining: bool) -> Block:
        region = self._regions[-1]
        if label.name not in region.blocks:
            region.blocks[label.name], region.undefined_blocks[label.name] = Block(), label.offset
        if defining and region.undefined_blocks.pop(label.name, None) is None:
            raise self._scanner.error(f"redefinition of block '{label.name}'", label.offset, "redefinition")
        return region.blocks[label.name]

    def resolve(self, use: Use, type: Type) -> Value:
        defined = self._values.get(use.name)
        if defined is not None and defined[0][0].type is type:
            return defined[0][0]
        name, _, suffix = use.name.partition("#")
        index = int(suffix[:9] or 0)
        if name not in self._values:
            early = self._early.setdefault(name, {})
            value, first = early.setdefault(index, (Value(type, name=SsaName(use.name)), use))
            offset = first.offset
        else:
            values, offset = self._values[name]
            if index >= len(values) and values[0].type is not POISON:
                return self._reject(f"reference to invalid result number: '{name}' has {len(values)}", use)
            value = values[min(index, len(values) - 1)]
        if value.type is type or value.type == type or value.type is POISON:
            return value
        types = f"'{format_type(type)}' vs '{format_type(value.type)}'"
        message = f"use of value '{use.name}' expects different type than prior uses: {types}"
        return self._reject(message, use, "type-mismatch", Note("prior use here", self._scanner.locate(offset)))

    def define(self, name: Use, values: list[Value]) -> list[Value]:
        """Gives the values to use from now on: where one was used early, the one that stood in for it."""
        if name.name in self._values:
            previous, offset = self._values[name.name]
            if previous[0].type is not POISON:
                note = Note("previously defined here", self._scanner.locate(offset))
                self._reject(f"redefinition of SSA value '{name.name}'", name, "redefinition", note)
            self._values[name.name] = [Value(POISON)], name.offset
            return values
        for index, value in enumerate(values):
            value.name = SsaName(name.name if len(values) == 1 else f"{name.name}#{index}")
        self._values[name.name] = values, name.offset
        self._regions[-1].names.append(name.name)
        for index, (early, use) in self._early.pop(name.name).items() if name.name in self._early else ():
            if self.resolve(use, early.type).type is POISON:
                early.type = POISON
            else:
                early.producer, values[index] = values[index].producer, early
        return values

    def poison(self, name: Use) -> None:
        """Let a name in unreadable text stand for anything."""
        if name.name not in self._values:
            self.define(name, [Value(POISON)])

    def report_undefined(self, since: int) -> None:
        """Complain of the names first used after an offset, which can no longer be defined."""
        while self._early:
            name, uses = next(reversed(self._early.items()))
            first = next(iter(uses.values()))[1]
            if first.offset < since:
                return
            self._reject(f"use of undeclared SSA value name '{name}'", first)
            for value, _ in self._early.pop(name).values():
                value.type = POISON

    def _reject(self, message: str, use: Use, code: str = "undefined-value", *notes: Note) -> Value:
        self._report(TextError(InvalidError(code, message, notes=notes), use.offset))
        return Value(POISON)
