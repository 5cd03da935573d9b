"""What `--demote-f64-to-f32` does to a value of any kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.types import F32, F64, TensorType
from tensorkiln.operators.structures.values import OptionalValue, TensorSequence
from tensorkiln.primitives import Tensor


def demote(value: Any) -> Any:
    if isinstance(value, OptionalValue):
        return replace(value, content=demote(value.content))
    # No tensor of f64 is left to put in a sequence, so only an empty one can have that type.
    if isinstance(value, TensorSequence) and value.dtype is F64:
        return TensorSequence(F32)
    return value.cast(F32) if isinstance(value, Tensor) and value.dtype is F64 else value


def demote_elements(elements: Elements) -> Elements:
    type = elements.type
    if not isinstance(type, TensorType) or type.dtype is not F64:
        return elements
    return Elements(TensorType(F32, type.shape), lambda: elements.read().astype(F32.numpy))
