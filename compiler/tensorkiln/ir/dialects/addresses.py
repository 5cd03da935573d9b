"""What the loop level needs beyond the upstream operations: bare addresses, failure, and the thread pool."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Elements, SymbolRef
from tensorkiln.ir.definitions import define
from tensorkiln.ir.dialects.func import verify_call
from tensorkiln.ir.dialects.rules import (
    INTEGERS,
    attribute,
    check_counts,
    check_type,
    check_types,
    element_type,
    same_types,
    vector_type,
    wrong_type,
)
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import BOOL, I16, I32, I64, INDEX, DType, MemRefType, Type, VectorType


def _signature(
    operands: tuple[Type | None, ...],
    results: tuple[Type | None, ...],
    *,
    or_more: bool = False,
    **attributes: type[Any],
) -> Callable[[Operation], None]:
    """None stands for any memref."""

    def verify(operation: Operation) -> None:
        check_counts(operation, len(operands), len(results), or_more=or_more)
        for value, wanted in zip(
            [*operation.operands[: len(operands)], *operation.results], operands + results, strict=True
        ):
            if wanted is not None:
                check_type("a value", value.type, wanted)
            elif not isinstance(value.type, MemRefType):
                raise InvalidError("type-mismatch", "requires a memref")
        for name, kind in attributes.items():
            attribute(operation, name, kind, f"of the kind {kind.__name__}")

    return verify


def _verify_regroup(operation: Operation) -> None:
    check_counts(operation, 1, 1)
    source, result = vector_type("the source", operation.operands[0]), vector_type("the result", operation.result)
    for vector in (source, result):
        element_type("each vector", vector, INTEGERS)
    lanes = math.prod(source.shape) * source.dtype.bits / result.dtype.bits
    if result.shape != (lanes,):
        raise wrong_type("the result", "a vector of as many bits", result)


def _of_vectors(operands: tuple[DType, ...], result: DType) -> Callable[[Operation], None]:
    """Vectors of one length. A result of `index` is a scalar."""

    def verify(operation: Operation) -> None:
        check_counts(operation, len(operands), 1)
        first = operation.operands[0].type
        if not isinstance(first, VectorType) or len(first.shape) != 1:
            raise wrong_type("the first operand", "a vector", first)
        check_types("the operands", operation.operands, [VectorType(dtype, first.shape) for dtype in operands])
        check_type("the result", operation.result.type, result if result is INDEX else VectorType(result, first.shape))

    return verify


# The memory from an element on, as elements of the result's type.
define("tk.offset", _signature((None, INDEX), (None,)))
define("tk.address", _signature((None,), (I64,)))
define("tk.memory", _signature((I64,), (None,)))
# Destination, source and bytes.
define("tk.memcpy", _signature((None, None, INDEX), ()))
define("tk.prefetch", _signature((None, INDEX), (), locality=int))
# A call of the C runtime, which needs no declaration.
define("tk.call", verify_call)
# The place of a constant in the library's blob of weights.
define("tk.weights", _signature((), (None,), value=Elements))
# Adds to each lane of the third vector the products of the small integers in that lane of the first two.
define("tk.dot", same_types(3, INTEGERS))
# Fails the run unless the condition holds. The further operands go between the message's texts.
define("tk.assert", _signature((BOOL,), (), or_more=True, message=tuple))
# Counts work, and now and then leaves the function if the run has been cancelled.
define("tk.checkpoint", _signature((), (), cycles=int))
# A count of tasks, the cycles that one takes, and the arguments that follow a kernel's range of tasks and its worker.
define("tk.launch", _signature((INDEX, INDEX), (), or_more=True, callee=SymbolRef))
# A mask as one number, whose lowest bit is the first lane.
define("tk.lane_bits", _of_vectors((BOOL,), INDEX))
# The bits of a vector of integers, in lanes of another width.
define("tk.regroup", _verify_regroup)
# Extends the sign of each of the two bytes in a lane.
define("tk.widen_bytes", _of_vectors((I16,), I32))
