"""Gives an operation a class of its own, whose attributes are fields that a type checker can see."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from tensorkiln.ir.operations import CLASSES, Operation, Value

T = TypeVar("T")
Kind = TypeVar("Kind", bound=type[Operation])
_REQUIRED: Any = object()


class Attribute(Generic[T]):
    """An entry of `attributes`, by default under the field's own name."""

    def __init__(self, key: str = "", default: T = _REQUIRED) -> None:
        self.key, self._default = key, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = self.key or name

    def __get__(self, operation: Operation, owner: type | None = None) -> T:
        return self.of(operation)

    def __set__(self, operation: Operation, value: T) -> None:
        operation.attributes[self.key] = value

    def of(self, operation: Operation) -> T:
        """For a note on an operation of another dialect, such as a module."""
        attributes = operation.attributes
        value: T = attributes[self.key] if self._default is _REQUIRED else attributes.get(self.key, self._default)
        return value

    put = __set__


class Operand:
    def __init__(self, position: int) -> None:
        self._position = position

    def __get__(self, operation: Operation, owner: type | None = None) -> Value:
        return operation.operands[self._position]


def operation_class(dialect: str) -> Callable[[Kind], Kind]:
    """Every operation named as the class is, `FooBar` as `dialect.foo_bar`, is then made an instance of it."""

    def register(kind: Kind) -> Kind:
        name = f"{dialect}.{re.sub(r'(?<!^)(?=[A-Z])', '_', kind.__name__).lower()}"
        # An object can change its class only for one that adds no fields.
        members = {key: member for key, member in vars(kind).items() if key not in ("__dict__", "__weakref__")}
        slotted = type(kind.__name__, kind.__bases__, {**members, "__slots__": (), "NAME": name})
        CLASSES[name] = slotted
        return cast(Kind, slotted)

    return register
