"""Compares what a node gives with what the model declares that it gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError, Note
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32, F64, DeclaredTensorType, SequenceType, Type
from tensorkiln.lowering.schemas import Schema, element_name, type_name
from tensorkiln.operators.structures.values import Map, TensorSequence
from tensorkiln.primitives import Tensor, require
from tensorkiln.primitives.sizes import spelled

_MAX_NOTED_ELEMENTS = 8


def check_declared(value: Any, declared: Type, name: str, *, demoted: bool) -> None:
    """Raises if the two cannot agree, whatever the sizes turn out to be."""
    if not isinstance(value, Tensor):
        if isinstance(value, TensorSequence | Map) and isinstance(declared, DeclaredTensorType):
            raise InvalidError("type-mismatch", f"it gives {type_name(value.type)}, but {name} is declared as a tensor")
        return
    if isinstance(declared, SequenceType):
        raise InvalidError("type-mismatch", f"it gives a tensor, but {name} is declared as a sequence")
    if not isinstance(declared, DeclaredTensorType):
        return
    dtype = F32 if demoted and declared.dtype is F64 else declared.dtype
    if dtype is not None and dtype is not value.dtype:
        message = f"it gives {element_name(value.dtype)}, but {name} is declared as {element_name(dtype)}"
        raise InvalidError("type-mismatch", message, help=f"correct the declared type of {name}")
    if declared.shape is None or declared.shape == value.shape:
        return
    is_alike = len(declared.shape) == value.rank
    pairs = enumerate(zip(value.shape, declared.shape, strict=True) if is_alike else ())
    wrong = [axis for axis, (size, wanted) in pairs if isinstance(wanted, int) and dims.equal(size, wanted) == 0]
    if is_alike and not wrong:
        return
    stated = f"{name} is declared with [{', '.join('?' if size is None else str(size) for size in declared.shape)}]"
    message = f"it gives the shape [{', '.join(map(spelled, value.shape))}], but {stated}"
    for axis in wrong[:1]:
        message += f": axis {axis} is {spelled(value.shape[axis])}, not {declared.shape[axis]}"
    raise InvalidError("shape-mismatch", message, help=f"correct the operands, or the declared shape of {name}")


def enforce_declared(value: Any, declared: Type, name: str) -> Any:
    """The value with its declared sizes, checked at run time."""
    if not isinstance(value, Tensor) or not isinstance(declared, DeclaredTensorType) or declared.shape is None:
        return value
    pairs = zip(value.shape, declared.shape, strict=True)
    shape = [wanted if isinstance(wanted, int) else size for size, wanted in pairs]
    agree = dims.product(map(dims.equal, value.shape, shape))
    require(agree, "it gives the shape ", value.shape, f", but {name} is declared with ", shape)
    return value.at(shape, lambda index: index)


def constant_notes(node: Operation, schema: Schema, operands: Sequence[Any]) -> list[Note]:
    """Where each small constant operand comes from: a wrong shape is usually in one."""
    notes = []
    for position, (source, operand) in enumerate(zip(node.operands, operands, strict=True)):
        is_small = (
            isinstance(operand, Tensor) and isinstance(operand.count, int) and operand.count <= _MAX_NOTED_ELEMENTS
        )
        array = operand.array() if is_small else None
        if array is not None and source.producer is not None and array.size:
            contents = np.array2string(array.ravel(), separator=", ", formatter={"all": str})
            origin = f"the constant '{source.name}'" if source.name else "a constant"
            notes.append(
                Note(f"{schema.input(position).name} comes from {origin} = {contents}", source.producer.location)
            )
    return notes
