"""The `memref` dialect, on memory with the default row-major layout."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Elements, SymbolRef, Unit
from tensorkiln.ir.definitions import Surroundings, define
from tensorkiln.ir.dialects import rules
from tensorkiln.ir.dialects.func import check_symbol, referenced_symbol
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.segments import segment_sizes
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.types import INDEX, MemRefType, TensorType, Type


def contents_type(memory: Type) -> TensorType | None:
    """The type of the constant that fills a memref, if its shape is static."""
    if not isinstance(memory, MemRefType) or None in memory.shape:
        return None
    return TensorType(memory.dtype, tuple(size or 0 for size in memory.shape))


def _verify_load(operation: Operation) -> None:
    rules.check_counts(operation, 1, 1, or_more=True)
    rules.check_type("the result", operation.result.type, rules.accessed_memory(operation.operands).dtype)


def _verify_store(operation: Operation) -> None:
    rules.check_counts(operation, 2, 0, or_more=True)
    value, *address = operation.operands
    rules.check_type("the stored value", value.type, rules.accessed_memory(address).dtype)


def _verify_allocation(operation: Operation) -> None:
    rules.check_counts(operation, None, 1)
    dynamic = rules.memref_type("the result", operation.result).shape.count(None)
    if segment_sizes(operation, "operand") != (dynamic, 0):
        found = len(operation.operands)
        raise InvalidError("operand-count", f"requires {rules.counted(dynamic, 'dynamic size')}, but found {found}")
    rules.check_indices(operation.operands)


def _verify_dealloc(operation: Operation) -> None:
    rules.check_counts(operation, 1, 0)
    rules.memref_type("operand #0", operation.operands[0])


def _verify_dim(operation: Operation) -> None:
    rules.check_counts(operation, 2, 1)
    rules.memref_type("operand #0", operation.operands[0])
    rules.check_indices(operation.operands[1:])
    rules.check_type("the result", operation.result.type, INDEX)


def _check_compatible(source: MemRefType, target: MemRefType) -> None:
    sizes = zip(source.shape, target.shape, strict=False)
    if (
        source.dtype is not target.dtype
        or len(source.shape) != len(target.shape)
        or any(None not in pair and pair[0] != pair[1] for pair in sizes)
    ):
        raise InvalidError(
            "type-mismatch", f"types '{format_type(source)}' and '{format_type(target)}' are incompatible"
        )


def _verify_copy(operation: Operation) -> None:
    rules.check_counts(operation, 2, 0)
    source, target = operation.operands
    _check_compatible(rules.memref_type("the source", source), rules.memref_type("the target", target))


def _verify_cast(operation: Operation) -> None:
    rules.check_counts(operation, 1, 1)
    source, target = operation.operands[0], operation.result
    _check_compatible(rules.memref_type("the source", source), rules.memref_type("the result", target))


def _verify_global(operation: Operation) -> None:
    rules.check_counts(operation, 0, 0)
    check_symbol(operation)
    type = rules.attribute(operation, "type", Type, "a type")
    contents = contents_type(type)
    if contents is None:
        raise rules.wrong_type("type", "a statically shaped memref", type)
    if not isinstance(operation.attributes.get("initial_value", Unit()), Unit):
        initial = rules.attribute(operation, "initial_value", Elements, "a unit or elements attribute")
        rules.check_type("the initial value", initial.type, contents)


def _verify_get_global(operation: Operation) -> None:
    rules.check_counts(operation, 0, 1)
    rules.attribute(operation, "name", SymbolRef, "a symbol")


def _verify_global_use(operation: Operation, surroundings: Surroundings) -> None:
    declared = referenced_symbol(operation, "name", surroundings, "memref.global")
    rules.check_type("the result", operation.result.type, declared.attributes["type"])


define("memref.load", _verify_load)
define("memref.store", _verify_store)
define("memref.alloc", _verify_allocation, operand_segments=2)
define("memref.alloca", _verify_allocation, operand_segments=2)
define("memref.dealloc", _verify_dealloc)
define("memref.dim", _verify_dim)
define("memref.copy", _verify_copy)
define("memref.cast", _verify_cast)
define("memref.global", _verify_global)
define("memref.get_global", _verify_get_global, verify_placement=_verify_global_use)
