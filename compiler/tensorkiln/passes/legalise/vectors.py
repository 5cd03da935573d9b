"""Rules for `vector`. What generated code has no use for is spelled out lane by lane, and LLVM puts it together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.dialects.rules import with_element
from tensorkiln.ir.dialects.vector import reduction_kind
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import INDEX, Type, VectorType, element_of
from tensorkiln.passes.legalise.arithmetic import apply
from tensorkiln.passes.legalise.memory import flat_position, from_stored, to_stored
from tensorkiln.passes.legalise.rewriter import Rewriter, rewrites
from tensorkiln.passes.legalise.storage import count_of

_INTEGER_COMBINERS = {"add": "addi", "mul": "muli", "and": "andi", "or": "ori", "xor": "xori"}
_FLOAT_COMBINERS = {"add": "addf", "mul": "mulf"}


def _spread(out: Rewriter, scalar: Value, like: Type) -> Value:
    return out.op("vector.broadcast", scalar, type=with_element(like, element_of(scalar.type)))


def _lane_numbers(out: Rewriter, like: Type) -> Value:
    assert isinstance(like, VectorType)
    type = VectorType(INDEX, like.shape)
    return out.literal(Elements.of(np.arange(like.shape[0]), type), type)


def _with_lane(out: Rewriter, vector: Value, lane: Value, scalar: Value) -> Value:
    is_chosen = out.compare("eq", _lane_numbers(out, vector.type), _spread(out, lane, vector.type))
    return out.op("arith.select", is_chosen, _spread(out, scalar, vector.type), vector)


def _assemble(out: Rewriter, scalars: Sequence[Value]) -> Value:
    vector = out.op("vector.broadcast", scalars[0], type=VectorType(element_of(scalars[0].type), (len(scalars),)))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = _with_lane(out, vector, out.position(lane), scalar)
    return vector


def _checked_lane(out: Rewriter, dynamic: Value, vector: Value) -> Value:
    assert isinstance(vector.type, VectorType)
    lane, (count,) = out[dynamic], vector.type.shape
    out.require(out.compare("ult", lane, count), "the position ", out.index(lane), f" is outside a vector of {count}")
    return lane


@rewrites("vector.broadcast")
def _broadcast(out: Rewriter, operation: Operation) -> list[Value]:
    source, type = out[operation.operands[0]], out.plan.register(operation.result.type)
    if source.type == type:
        return [source]
    return [_spread(out, out.lane(source, 0) if isinstance(source.type, VectorType) else source, type)]


@rewrites("vector.extract")
def _extract(out: Rewriter, operation: Operation) -> list[Value]:
    (source, *dynamic), position = operation.operands, operation.attributes["static_position"].values
    if dynamic:
        return [out.choose(_checked_lane(out, dynamic[0], source), out.lanes(out[source]))]
    return [out.lane(out[source], max(position[0], 0)) if position else out[source]]


@rewrites("vector.insert")
def _insert(out: Rewriter, operation: Operation) -> list[Value]:
    (part, whole, *dynamic), position = operation.operands, operation.attributes["static_position"].values
    if not position:
        return [out[part]]
    lane = _checked_lane(out, dynamic[0], whole) if dynamic else out.position(position[0])
    return [_with_lane(out, out[whole], lane, out[part])]


@rewrites("vector.from_elements")
def _from_elements(out: Rewriter, operation: Operation) -> list[Value]:
    return [_assemble(out, out.flat(operation.operands))]


@rewrites("vector.shuffle")
def _shuffle(out: Rewriter, operation: Operation) -> list[Value]:
    (first, second), mask = out.flat(operation.operands), operation.attributes["mask"]
    if first.type == second.type and min(mask.values) >= 0:
        return [out.op(operation.name, first, second, type=out.plan.register(operation.result.type), mask=mask)]
    lanes = out.lanes(first) + out.lanes(second)
    return [_assemble(out, [lanes[lane] for lane in mask.values])]


@rewrites("vector.reduction")
def _reduction(out: Rewriter, operation: Operation) -> list[Value]:
    """In order, from the accumulator on, as MLIR defines it for floats."""
    (source, *accumulator), kind = out.flat(operation.operands), reduction_kind(operation)
    combiners = _FLOAT_COMBINERS if element_of(source.type).is_float else _INTEGER_COMBINERS
    return [reduce(partial(apply, out, f"arith.{combiners.get(kind, kind)}"), accumulator + out.lanes(source))]


@rewrites("vector.maskedload", "vector.maskedstore", "vector.gather")
def _masked_access(out: Rewriter, operation: Operation) -> list[Value]:
    memory = out.memory(operation.operands[0])
    *indices, mask, value = out.flat(operation.operands[1:])
    offsets = [indices.pop()] if operation.name == "vector.gather" else []
    position = flat_position(out, memory, indices, None)
    if offsets:
        if element_of(offsets[0].type) is not INDEX:
            offsets = [out.op("arith.index_cast", offsets[0], type=with_element(mask.type, INDEX))]
        first, steps, size = position, offsets[0], count_of(memory.sizes)
    else:
        first, steps, size = [position, *indices][-1], _lane_numbers(out, mask.type), [1, *memory.sizes][-1]
    reached = out.op("arith.addi", _spread(out, first, mask.type), steps)
    is_inside = out.compare("ult", reached, _spread(out, out.position(size), mask.type))
    is_fine = out.op("arith.select", mask, is_inside, out.constant(1, mask.type))
    out.require(is_fine, "from the index ", out.index(first), ", a lane that the mask keeps is outside the size ", size)
    stored = to_stored(out, value)
    types = [stored.type] if operation.results else []
    loaded = out.build.emit(operation.name, [memory.address, position, *offsets, mask, stored], types)
    return [from_stored(out, result, memory) for result in loaded]
