"""How much stack a call may take, so that it can be refused before it overruns any."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import VectorType

# Saved registers, the return address and alignment.
_LEAST_FRAME = 1024
_SCALAR_BYTES = 16
# A value may be spilled, and copied to be passed. Narrow lanes may be held widened.
_COPIES, _LANE_BYTES = 2, 8


def stack_needs(symbols: Mapping[str, Operation]) -> dict[str, int]:
    """For each function that calls others: its frame and its largest callee's. Only through these can calls nest."""
    functions = {name: member for name, member in symbols.items() if member.name == "func.func"}
    frames = {name: _frame_bytes(function) for name, function in functions.items()}
    needs = {}
    for name, function in functions.items():
        if callees := [frames[each.attributes["callee"].name] for each in function.walk() if each.name == "func.call"]:
            needs[name] = frames[name] + max(callees)
    return needs


def _frame_bytes(function: Operation) -> int:
    """As if every value had a place of its own."""
    values = [
        value
        for operation in function.walk()
        for value in (*operation.results, *(argument for block in operation.blocks() for argument in block.arguments))
    ]
    return _LEAST_FRAME + _COPIES * sum(map(_bytes_of, values))


def _bytes_of(value: Value) -> int:
    return _LANE_BYTES * math.prod(value.type.shape) if isinstance(value.type, VectorType) else _SCALAR_BYTES
