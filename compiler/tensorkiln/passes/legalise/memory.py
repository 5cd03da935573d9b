"""Rules for `memref`, and the checked addresses that vectors use too."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.dialects.rules import with_element
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import BOOL, MemRefType, Type, VectorType, element_of
from tensorkiln.loops.memory import Position
from tensorkiln.passes.legalise import storage
from tensorkiln.passes.legalise.rewriter import Memory, Rewriter, rewrites


def flat_position(out: Rewriter, memory: Memory, indices: Sequence[Value], lanes: int | None = 1) -> Value:
    """Checks each index, and that `lanes` elements follow the last. With None, the last is the caller's to check."""
    position: Position = 0
    for axis, (index, size) in enumerate(zip(indices, memory.sizes, strict=True)):
        at, span = out.index(index), lanes if axis == len(indices) - 1 else 1
        if span is not None:
            reach = "the index " if span == 1 else f"the vector of {span} at the index "
            is_inside = (at >= 0) & (at <= out.build.index(size) - span)
            out.build.require(is_inside, reach, at, f" is out of bounds for axis {axis}, whose size is ", size)
        position = at if axis == 0 else position * size + at
    if not indices and lanes:
        out.build.require(int(lanes == 1), f"a memref of one element cannot hold a vector of {lanes}")
    return out.position(position)


def to_stored(out: Rewriter, value: Value) -> Value:
    if element_of(value.type) is not BOOL:
        return value
    return out.op("arith.extui", value, type=with_element(value.type, out.plan.stored(BOOL)))


def from_stored(out: Rewriter, value: Value, memory: Memory) -> Value:
    return out.compare("ne", value, 0) if memory.dtype is BOOL else value


def _lanes(type: Type) -> int:
    return type.shape[0] if isinstance(type, VectorType) else 1


def load(out: Rewriter, memory: Memory, position: Value, type: Type) -> Value:
    name = "vector.load" if isinstance(type, VectorType) else "memref.load"
    stored = out.op(name, memory.address, position, type=with_element(type, out.plan.stored(memory.dtype)))
    return from_stored(out, stored, memory)


def store(out: Rewriter, memory: Memory, position: Value, value: Value) -> None:
    name = "vector.store" if isinstance(value.type, VectorType) else "memref.store"
    out.build.emit(name, [to_stored(out, value), memory.address, position])


def flatten(out: Rewriter, memory: Memory, type: Type) -> list[Value]:
    """The values that stand for `memory` under a type."""
    assert isinstance(type, MemRefType)
    dynamic = (size for size, stated in zip(memory.sizes, type.shape, strict=True) if stated is None)
    return [memory.address, *map(out.position, dynamic)]


def _require_sizes(out: Rewriter, sizes: Sequence[Position], wanted: Sequence[Position | None]) -> None:
    for axis, (size, other) in enumerate(zip(sizes, wanted, strict=True)):
        if other is not None:
            agree = out.compare("eq", out.position(size), out.position(other))
            out.require(agree, f"axis {axis} has the size ", size, ", and must have ", other)


@rewrites("memref.load", "vector.load")
def _load(out: Rewriter, operation: Operation) -> list[Value]:
    (base, *indices), type = operation.operands, operation.result.type
    memory = out.memory(base)
    return [load(out, memory, flat_position(out, memory, out.flat(indices), _lanes(type)), type)]


@rewrites("memref.store", "vector.store")
def _store(out: Rewriter, operation: Operation) -> list[Value]:
    value, base, *indices = operation.operands
    memory = out.memory(base)
    store(out, memory, flat_position(out, memory, out.flat(indices), _lanes(value.type)), out[value])
    return []


@rewrites("memref.alloc", "memref.alloca")
def _allocate(out: Rewriter, operation: Operation) -> list[Value]:
    type, dynamic = operation.result.type, map(out.index, out.flat(operation.operands))
    assert isinstance(type, MemRefType)
    sizes = [next(dynamic) if size is None else size for size in type.shape]
    return flatten(out, storage.allocate(out, operation, type.dtype, sizes), type)


@rewrites("memref.dealloc")
def _release(out: Rewriter, operation: Operation) -> list[Value]:
    return []


@rewrites("memref.get_global")
def _global(out: Rewriter, operation: Operation) -> list[Value]:
    return [storage.global_memory(out, out.plan.symbols[operation.attributes["name"].name]).address]


@rewrites("memref.dim")
def _size(out: Rewriter, operation: Operation) -> list[Value]:
    sizes, axis = out.memory(operation.operands[0]).sizes, out[operation.operands[1]]
    out.require(out.compare("ult", axis, len(sizes)), "there is no axis ", out.index(axis), f" among {len(sizes)}")
    return [out.choose(axis, [out.position(size) for size in sizes or [0]])]


@rewrites("memref.cast")
def _cast(out: Rewriter, operation: Operation) -> list[Value]:
    memory, type = out.memory(operation.operands[0]), operation.result.type
    assert isinstance(type, MemRefType)
    _require_sizes(out, memory.sizes, type.shape)
    return flatten(out, memory, type)


@rewrites("memref.copy")
def _copy(out: Rewriter, operation: Operation) -> list[Value]:
    source, target = map(out.memory, operation.operands)
    _require_sizes(out, target.sizes, source.sizes)
    storage.copy(out, source, target)
    return []
