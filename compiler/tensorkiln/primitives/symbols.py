"""Which symbols an operation uses and binds. They are dependencies as much as its operands are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Expr
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType

# `d0`, `d1`… belong to index maps, and `i0`, `i1`… to the loops of kernels.
RESERVED_NAME = re.compile(r"[di]\d+")


def _in_attributes(attributes: Iterable[Any]) -> set[str]:
    found: set[str] = set()
    for attribute in attributes:
        if isinstance(attribute, Expr):
            found.update(name for name in attribute.symbols if not RESERVED_NAME.fullmatch(name))
        elif isinstance(attribute, tuple):
            found |= _in_attributes(attribute)
    return found


def is_symbolic(attributes: Mapping[str, Any]) -> bool:
    return bool(_in_attributes(attributes.values()))


def in_types(values: Iterable[Value]) -> frozenset[str]:
    shapes = (value.type.shape for value in values if isinstance(value.type, TensorType))
    return dims.symbols_of(*(size for shape in shapes for size in shape))


def mentioned(operation: Operation) -> set[str]:
    """Every symbol in the types and attributes of an operation and of those nested in it."""
    found: set[str] = set()
    for nested in operation.walk():
        found |= _in_attributes(nested.attributes.values()) | in_types([*nested.operands, *nested.results])
        found.update(*(in_types(block.arguments) for block in nested.blocks()))
    return found


def bound(operation: Operation) -> frozenset[str]:
    """The symbols that an operation gives a value to, for those after it."""
    return dims.symbols_of(*operation.attributes.get("binds", ()))
