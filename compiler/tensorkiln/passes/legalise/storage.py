"""Where a function's memory comes from. All of it lies in slots that the context owns, so a failed run leaks nothing.

Nothing is freed during a run, so no address dangles. An allocation that stays within its block takes the same slot
each time, and any other takes a new one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dims import MAX_SIZE
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import BOOL, F64, INDEX, INT64, DType, MemRefType, TensorType
from tensorkiln.loops.memory import Buffer, Position
from tensorkiln.passes.legalise.rewriter import Memory, Rewriter

# Odd slots are handed out in turn, by a counter in slot 0. The even ones after it are the variables', then the sites'.
_COUNTER_SLOT = 0


def count_of(sizes: Sequence[Position]) -> Position:
    count: Position = 1
    for size in sizes:
        count = count * size
    return count


def bytes_of(out: Rewriter, dtype: DType, sizes: Sequence[Position]) -> Position:
    return count_of(sizes) * out.plan.stored(dtype).size


def runtime_memory(out: Rewriter, function: str, dtype: DType, *arguments: Position) -> Value:
    (memory,) = out.build.call(function, arguments, [MemRefType(out.plan.stored(BOOL))])
    return out.op("tk.offset", memory, out.position(0), type=MemRefType(out.plan.stored(dtype)))


def _reserve(out: Rewriter, slot: Position, dtype: DType, sizes: Sequence[Position]) -> Memory:
    return Memory(runtime_memory(out, "tk_reserve", dtype, slot, bytes_of(out, dtype, sizes)), sizes, dtype)


def _counter(out: Rewriter) -> Buffer:
    return Buffer(out.build, _reserve(out, _COUNTER_SLOT, INT64, []).address, INT64)


def start_run(out: Rewriter) -> None:
    _counter(out)[0] = 1
    for variable in out.plan.variables:
        if isinstance(variable.attributes["initial_value"], Elements):
            copy(out, _initial_value(out, variable), global_memory(out, variable))


def fresh_memory(out: Rewriter, dtype: DType, sizes: Sequence[Position]) -> Memory:
    counter = _counter(out)
    slot = counter[0]
    counter[0] = slot + 2
    return _reserve(out, slot.convert(INDEX), dtype, sizes)


def allocate(out: Rewriter, allocation: Operation, dtype: DType, sizes: Sequence[Position]) -> Memory:
    estimate = out.build.constant(1.0, F64)
    for size in sizes:
        if not isinstance(size, int):
            out.build.require(out.build.index(size) >= 0, "the size ", size, " is negative")
        estimate = estimate * out.build.register(size, F64).maximum(1.0)
    out.build.require(estimate <= float(MAX_SIZE), "no memory can hold this many elements")
    plan = out.plan
    if allocation.result in plan.aliasing.escaping:
        return fresh_memory(out, dtype, sizes)
    site = (out.depth - 1) * len(plan.allocations) + plan.allocations[allocation]
    return _reserve(out, (site + len(plan.variables) + 1) * 2, dtype, sizes)


def global_memory(out: Rewriter, declaration: Operation) -> Memory:
    type, variables = declaration.attributes["type"], out.plan.variables
    if declaration in variables:
        return _reserve(out, 2 * (variables[declaration] + 1), type.dtype, type.shape)
    return _initial_value(out, declaration)


def _initial_value(out: Rewriter, declaration: Operation) -> Memory:
    type, initial = declaration.attributes["type"], declaration.attributes["initial_value"]
    stored = out.plan.stored(type.dtype)

    def read() -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(initial.read(), stored.numpy if stored.is_float else type.dtype.numpy).view(stored.numpy)

    contents = TensorType(stored, type.shape)
    value = (
        Elements(contents, read) if isinstance(initial, Elements) else Elements.splat(0, stored, type.shape, contents)
    )
    value = out.plan.weights.setdefault(declaration, value)
    return Memory(out.op("tk.weights", type=MemRefType(stored), value=value), type.shape, type.dtype)


def copy(out: Rewriter, source: Memory, target: Memory) -> None:
    size = out.position(bytes_of(out, source.dtype, source.sizes))
    out.build.emit("tk.memcpy", [target.address, source.address, size])
