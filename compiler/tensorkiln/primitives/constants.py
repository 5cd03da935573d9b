"""What is known of a value that comes from constants alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import STRING
from tensorkiln.primitives import evaluator, symbols, tk, views
from tensorkiln.primitives.graph import MAX_EAGER, tensor_type
from tensorkiln.primitives.verification import own_attributes

_MAX_STEPS = 64


def is_foldable(operation: Operation) -> bool:
    if isinstance(operation, tk.Stored | tk.Dims | tk.Empty) or not evaluator.can_evaluate(operation.name):
        return False
    type = tensor_type(operation.result)
    dtypes = [type.dtype, *(tensor_type(operand).dtype for operand in operation.operands)]
    is_address = isinstance(operation, tk.Bitcast) and STRING in dtypes
    return type.is_static and not is_address and not symbols.is_symbolic(operation.attributes)


def is_constant(value: Value) -> bool:
    """Whether a value comes from constants alone, within a few steps."""
    return bool(steps_to(value))


def steps_to(value: Value) -> set[Operation]:
    """The operations that compute a constant, or none if it is not one."""
    pending, steps = [value], set()
    for _ in range(_MAX_STEPS):
        producer = pending.pop().producer
        if producer is None or not (isinstance(producer, tk.Stored) or is_foldable(producer)):
            break
        steps.add(producer)
        pending += producer.operands
        if not pending:
            return steps
    return set()


def contents(value: Value) -> Iterator[Array]:
    """The elements of a value for which `is_constant` holds: once, or once for each layer in which they differ."""
    layers = max((len(step.each) for step in steps_to(value) if isinstance(step, tk.Stored)), default=1)
    return (_contents(value, layer) for layer in range(layers))


def _contents(value: Value, layer: int) -> Array:
    producer = value.producer
    assert producer is not None
    if isinstance(producer, tk.Stored):
        return producer.in_layer(layer).read()
    operands = [_contents(operand, layer) for operand in producer.operands]
    return evaluator.evaluate(producer.name, operands, own_attributes(producer), tensor_type(value))


def known_elements(value: Value) -> Array | None:
    """All the numbers that a small constant, or a view of one, may hold in any layer. They are in no order."""
    source = views.beneath(value)[0]
    type = tensor_type(source)
    if not (type.dtype.is_float or type.dtype.is_integer) or dims.bounds(type.count)[1] > MAX_EAGER:
        return None
    if isinstance(source.producer, tk.Constant):
        return source.producer.value.read().ravel()
    return np.concatenate([array.ravel() for array in contents(source)]) if is_constant(source) else None


def splat_number(value: Value) -> float | None:
    """As `known_number`, and also for a constant that was written as one number. That takes reading it."""
    producer = views.beneath(value)[0].producer
    if not isinstance(producer, tk.Constant) or type(producer.value) is not Elements:
        return known_number(value)
    array = producer.value.read()
    return array.item(0) if array.size == 1 or (array.size and not any(array.strides)) else None


def known_number(value: Value) -> float | None:
    """The number that a value holds everywhere, if it repeats one constant."""
    producer = views.beneath(value)[0].producer
    if not isinstance(producer, tk.Constant) or tensor_type(producer.result).count != 1:
        return None
    number: float = producer.value.read().item()
    return number
