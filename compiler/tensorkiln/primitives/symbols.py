"""Which symbols an operation uses and binds. They are dependencies as much as its operands are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Expr
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType

# `d0`, `d1`… belong to index maps, `g0`… to the indices that a kernel reads, and `i0`… to its loops.
RESERVED_NAME = re.compile(r"[dgi]\d+")


@lru_cache(4096)
def _without_reserved(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name in names if not RESERVED_NAME.fullmatch(name))


def _in_attributes(attributes: Iterable[Any]) -> set[str]:
    found: set[str] = set()
    for attribute in attributes:
        if isinstance(attribute, Expr):
            found |= _without_reserved(attribute.symbols)
        elif isinstance(attribute, tuple):
            found |= _in_attributes(attribute)
    return found


def is_symbolic(attributes: Mapping[str, Any]) -> bool:
    return bool(_in_attributes(attributes.values()))


def in_types(values: Iterable[Value]) -> frozenset[str]:
    return frozenset().union(*[value.type.symbols for value in values if isinstance(value.type, TensorType)])


def mentioned_by(operation: Operation) -> set[str]:
    """The symbols in an operation's attributes, and in the types of the values that it defines."""
    found = _in_attributes(operation.attributes.values()) | in_types(operation.results)
    for block in operation.blocks() if operation.regions else ():
        found |= in_types(block.arguments)
    return found


def mentioned(operation: Operation) -> set[str]:
    """The symbols of an operation and of those nested in it."""
    return set().union(*map(mentioned_by, operation.walk()))


def bound(operation: Operation) -> frozenset[str]:
    """The symbols that an operation gives a value to, for those after it."""
    return dims.symbols_of(*operation.attributes.get("binds", ()))
