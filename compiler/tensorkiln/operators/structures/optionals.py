"""Operators on optional values."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.types import BOOL, DeclaredTensorType, SequenceType, Type
from tensorkiln.operators.registry import operator
from tensorkiln.operators.structures.forms import placeholder
from tensorkiln.operators.structures.values import OptionalValue, TensorSequence
from tensorkiln.primitives import Tensor, constant, require


@operator("Optional", widens=False)
def optional(content: Tensor | TensorSequence | None = None, *, type: Type | None = None) -> OptionalValue:
    if content is not None:
        return OptionalValue(1, content)
    tensor = type.element if isinstance(type, SequenceType) else type
    if not isinstance(tensor, DeclaredTensorType) or tensor.dtype is None:
        raise InvalidError("bad-attribute", "without an input, 'type' must give a tensor or a sequence of tensors")
    return OptionalValue(0, placeholder(tensor) if tensor is type else TensorSequence(tensor.dtype))


@operator("OptionalHasElement", widens=False)
def has_element(value: OptionalValue | Tensor | TensorSequence | None = None) -> Tensor:
    return constant(value.is_present if isinstance(value, OptionalValue) else value is not None, BOOL)


@operator("OptionalGetElement", widens=False)
def get_element(value: OptionalValue | Tensor | TensorSequence) -> Tensor | TensorSequence:
    """An empty optional is an error."""
    if not isinstance(value, OptionalValue):
        return value
    require(value.is_present, "the optional is empty", code="index-out-of-range")
    return value.content
