"""What a name means at one place in a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import GraphProto

from tensorkiln.diagnostics import Location
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.ir.types import NoneType, Type


@dataclass(frozen=True)
class Frame:
    """The main graph, or one call of a function. `prefix` tells apart the names of different calls."""

    opsets: Mapping[str, int]
    prefix: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Scope:
    """The values of one graph or function body, whose operations go to `block`."""

    block: Block
    frame: Frame
    depth: int
    parent: Scope | None = None
    values: dict[str, Value] = field(default_factory=dict)
    declared: dict[str, Type] = field(default_factory=dict)
    _none: Value | None = None

    def find(self, name: str) -> Value | None:
        value = self.values.get(name)
        return self.parent.find(name) if value is None and self.parent else value

    def visible_names(self) -> list[str]:
        return [*self.values, *(self.parent.visible_names() if self.parent else ())]

    def none(self, location: Location) -> Value:
        """The operand that is left out."""
        if self._none is None:
            self.block.operations.append(Operation("onnx.None", (), [NoneType()], location))
            self._none = self.block.operations[-1].result
        return self._none


@dataclass(frozen=True)
class Closure:
    """A graph attribute, with the scope whose values it may read."""

    graph: GraphProto
    scope: Scope
