"""Translations of loads, stores and addresses. A memref is a bare pointer, aligned only as its elements are."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.codegen.llvm.spelling import overload_suffix, type_text
from tensorkiln.codegen.llvm.writer import CONTEXT, FunctionWriter, translates
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import MemRefType, VectorType, element_of

_MAX_ALIGNMENT = 4


def _address(out: FunctionWriter, memory: Value, index: Value) -> str:
    if out.names[index] == "0":
        return out.names[memory]
    return out.compute(f"getelementptr {type_text(element_of(memory.type))}, {out.typed(memory)}, {out.typed(index)}")


def _alignment(memory: Value) -> int:
    # A complex number travels as one integer, but is aligned only as its parts are.
    return min(element_of(memory.type).size, _MAX_ALIGNMENT)


@translates("memref.load", "vector.load")
def _load(out: FunctionWriter, operation: Operation) -> None:
    memory, index = operation.operands
    load, address = "load volatile" if "tk.in_order" in operation.attributes else "load", _address(out, memory, index)
    out.define(operation, f"{load} {type_text(operation.result.type)}, ptr {address}, align {_alignment(memory)}")


@translates("memref.store", "vector.store")
def _store(out: FunctionWriter, operation: Operation) -> None:
    value, memory, index = operation.operands
    out.line(f"store {out.typed(value)}, ptr {_address(out, memory, index)}, align {_alignment(memory)}")


def _hidden_mask(out: FunctionWriter, mask: Value) -> str:
    """AVX-512 folds a conversion into a masked access, and LLVM 22 forgets that when it rewrites one whose mask it
    knows: a truncating store of one lane becomes a store of the wide element. So it is never told which lanes are on.
    """
    if "avx512f" not in out.module.target.enabled_features or out.names[mask] == "splat (i1 1)":
        return out.typed(mask)
    assert isinstance(mask.type, VectorType)
    lanes, type = mask.type.shape[0], type_text(mask.type)
    out.prologue["%nothing"] = 'call i64 asm "", "=r,0"(i64 0)'
    bits = "%nothing" if lanes == 64 else out.compute(f"{'trunc' if lanes < 64 else 'zext'} i64 %nothing to i{lanes}")
    return f"{type} {out.compute(f'xor {out.typed(mask)}, ' + out.compute(f'bitcast i{lanes} {bits} to {type}'))}"


def _masked(
    out: FunctionWriter, operation: Operation, name: str, pointers: str, suffix: str, rest: Sequence[Value]
) -> None:
    mask, value = rest
    name, lanes = f"llvm.masked.{name}.{overload_suffix(value.type)}.{suffix}", _hidden_mask(out, mask)
    if operation.results:
        out.define(operation, out.call(type_text(value.type), name, [pointers, lanes, out.typed(value)]))
    else:
        out.line(out.call("void", name, [out.typed(value), pointers, lanes]))


@translates("vector.maskedload", "vector.maskedstore")
def _masked_access(out: FunctionWriter, operation: Operation) -> None:
    memory, index, *rest = operation.operands
    pointer = f"ptr align {_alignment(memory)} {_address(out, memory, index)}"
    _masked(out, operation, "load" if operation.results else "store", pointer, "p0", rest)


@translates("vector.gather", "vector.scatter")
def _irregular_access(out: FunctionWriter, operation: Operation) -> None:
    memory, index, offsets, *rest = operation.operands
    assert isinstance(offsets.type, VectorType)
    (lanes,), element = offsets.type.shape, type_text(element_of(memory.type))
    addresses = out.compute(f"getelementptr {element}, ptr {_address(out, memory, index)}, {out.typed(offsets)}")
    pointers = f"<{lanes} x ptr> align {_alignment(memory)} {addresses}"
    _masked(out, operation, "gather" if operation.results else "scatter", pointers, f"v{lanes}p0", rest)


@translates("memref.alloca")
def _stack(out: FunctionWriter, operation: Operation) -> None:
    type = operation.result.type
    assert isinstance(type, MemRefType)
    name = out.names[operation.result] = out.fresh()
    alignment = operation.attributes.get("alignment", type.dtype.size)
    out.prologue[name] = f"alloca [{type.shape[0]} x {type_text(type.dtype)}], align {alignment}"
    out.module.has_variables |= type.shape[0] == 1


@translates("tk.offset")
def _offset(out: FunctionWriter, operation: Operation) -> None:
    out.names[operation.result] = _address(out, *operation.operands)


@translates("tk.address")
def _address_of(out: FunctionWriter, operation: Operation) -> None:
    out.define(operation, f"ptrtoint {out.typed(operation.operands[0])} to i64")


@translates("tk.memory")
def _memory_at(out: FunctionWriter, operation: Operation) -> None:
    out.define(operation, f"inttoptr {out.typed(operation.operands[0])} to ptr")


@translates("tk.memcpy")
def _copy(out: FunctionWriter, operation: Operation) -> None:
    out.line(out.call("void", "llvm.memcpy.p0.p0.i64", [*map(out.typed, operation.operands), "i1 false"]))


@translates("tk.prefetch")
def _prefetch(out: FunctionWriter, operation: Operation) -> None:
    address, locality = _address(out, *operation.operands), operation.attributes["locality"]
    out.line(out.call("void", "llvm.prefetch.p0", [f"ptr {address}", "i32 0", f"i32 {locality}", "i32 1"]))


@translates("tk.weights")
def _weights(out: FunctionWriter, operation: Operation) -> None:
    out.prologue["%weights"] = out.call("ptr", "tk_weights", [CONTEXT], hidden=True)
    out.define(operation, f"getelementptr i8, ptr %weights, i64 {out.module.blob.place(operation.attributes['value'])}")
