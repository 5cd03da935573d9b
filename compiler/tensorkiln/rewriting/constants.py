"""Exchanges the elements of a module's constants."""

from __future__ import annotations

from collections.abc import Mapping

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.primitives import tk


def replace_constants(module: Operation, replacements: Mapping[Elements, Elements]) -> Operation:
    for operation in module.walk() if replacements else ():
        if isinstance(operation, tk.Constant):
            operation.value = replacements.get(operation.value, operation.value)
        elif isinstance(operation, tk.LayerConstant):
            operation.values = tuple(replacements.get(each, each) for each in operation.values)
    return module
