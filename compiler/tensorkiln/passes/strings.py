"""A string is the address of its length and bytes. A constant's addresses depend on where the weights are loaded."""

from __future__ import annotations

import numpy as np

from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import INT64, STRING, UINT8
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives import Tensor, constant, kernel, tk
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import rewrite

_ALIGNMENT = 8


def place_strings(module: Operation, context: Context) -> Operation:
    return rewrite(module, tk.Constant, _place)


def _place(operation: tk.Constant, operands: list[Tensor]) -> Tensor | None:
    if tensor_type(operation.result).dtype is not STRING:
        return None
    strings = operation.value.read()
    records, offsets = bytearray(), []
    for text in strings.flat:
        offsets.append(len(records))
        encoded = text.encode(errors="surrogateescape")
        records += len(encoded).to_bytes(8, "little") + encoded + bytes(-len(encoded) % _ALIGNMENT)
    (base,) = kernel(_address_of, [constant(np.frombuffer(bytes(records), np.uint8), UINT8)], [(INT64, ())])
    return (base + constant(np.reshape(offsets, strings.shape), INT64)).bitcast(STRING)


def _address_of(build: Builder, memory: Buffer, address: Buffer) -> None:
    address[0] = memory.address()
