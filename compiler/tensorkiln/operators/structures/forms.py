"""How a value crosses the edge of a branch or a loop, where only tensors pass.

A form is what all the values that meet there have in common. It takes any of them apart, and puts one together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Any, TypeAlias

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.ir.types import BOOL, DeclaredTensorType, DType
from tensorkiln.maths.working_types import zero_of
from tensorkiln.operators.structures.packs import Pack, common_type, declare
from tensorkiln.operators.structures.values import OptionalValue, Part, TensorSequence
from tensorkiln.primitives import Tensor, constant


def placeholder(declared: DeclaredTensorType) -> Tensor:
    """A tensor that is never read, and as small as its type allows."""
    assert declared.dtype is not None
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    return zero_of(declared.dtype).broadcast_to(shape)


@dataclass(frozen=True)
class TensorForm:
    """Branches and loops themselves see to a tensor's type, so all these forms are equal."""

    example: DeclaredTensorType = field(compare=False)

    def take_apart(self, value: Tensor | None) -> list[Tensor]:
        return [placeholder(self.example) if value is None else value]

    def put_together(self, tensors: Iterator[Tensor]) -> Tensor:
        return next(tensors)


@dataclass(frozen=True)
class SequenceForm:
    """The parts that every one of the sequences starts with stay outside, and only the rest crosses, as one pack."""

    dtype: DType
    shared: tuple[Part, ...]
    element: DeclaredTensorType | None

    def take_apart(self, value: TensorSequence | None) -> list[Tensor]:
        pack = TensorSequence(self.dtype, () if value is None else value.parts[len(self.shared) :]).packed()
        return [pack.data, pack.sizes, pack.places]

    def put_together(self, tensors: Iterator[Tensor]) -> TensorSequence:
        data, sizes, places = islice(tensors, 3)
        rest = () if places.shape[0] == 0 else (Pack(data, sizes, places, self.element),)
        return TensorSequence(self.dtype, (*self.shared, *rest))


@dataclass(frozen=True)
class OptionalForm:
    content: TensorForm | SequenceForm
    is_always_empty: bool

    def take_apart(self, value: OptionalValue | Tensor | TensorSequence) -> list[Tensor]:
        optional = value if isinstance(value, OptionalValue) else OptionalValue(1, value)
        content: Any = None if optional.is_present == 0 else optional.content
        return [constant(optional.is_present, BOOL), *self.content.take_apart(content)]

    def put_together(self, tensors: Iterator[Tensor]) -> OptionalValue:
        flag = next(tensors)
        return OptionalValue(0 if self.is_always_empty else flag.dim(), self.content.put_together(tensors))


Form: TypeAlias = TensorForm | SequenceForm | OptionalForm


def form_of(value: object) -> Form:
    if isinstance(value, OptionalValue):
        return OptionalForm(_plain_form(value.content), value.is_present == 0)
    return _plain_form(value)


def _plain_form(value: object) -> TensorForm | SequenceForm:
    if isinstance(value, Tensor):
        return TensorForm(declare(value))
    if isinstance(value, TensorSequence):
        return SequenceForm(value.dtype, value.parts, value.element)
    if value is None:
        raise InvalidError("wrong-count", "a value that enters or leaves its subgraph is left out")
    raise UnsupportedError("unsupported-type", "a map cannot enter or leave a subgraph")


def ranks_agree(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Any other difference is an error, which joining them reports."""
    pairs = zip(one, other, strict=True)
    tensors = ((a, b) for a, b in pairs if isinstance(a, Tensor) and isinstance(b, Tensor))
    return all(a.rank == b.rank for a, b in tensors if a.dtype is b.dtype)


def common_form(one: Form, other: Form) -> Form:
    if not isinstance(one, OptionalForm) and not isinstance(other, OptionalForm):
        return _common_content(one, other)
    one, other = (form if isinstance(form, OptionalForm) else OptionalForm(form, False) for form in (one, other))
    if one.is_always_empty or other.is_always_empty:
        kept = one if other.is_always_empty else other
        content = replace(kept.content, shared=()) if isinstance(kept.content, SequenceForm) else kept.content
        return replace(kept, content=content)
    return OptionalForm(_common_content(one.content, other.content), False)


def _common_content(one: TensorForm | SequenceForm, other: TensorForm | SequenceForm) -> TensorForm | SequenceForm:
    if isinstance(one, TensorForm) and isinstance(other, TensorForm):
        return one
    if isinstance(one, TensorForm) or isinstance(other, TensorForm):
        raise InvalidError(
            "type-mismatch", "one of its values is a tensor on one way through, and a sequence on another"
        )
    if one.dtype is not other.dtype:
        raise InvalidError("type-mismatch", f"one of its sequences holds both {one.dtype} and {other.dtype}")
    pairs = takewhile(lambda pair: pair[0] is pair[1], zip(one.shared, other.shared, strict=False))
    return SequenceForm(one.dtype, tuple(part for part, _ in pairs), common_type(one.element, other.element))


def take_apart(forms: list[Form], values: list[Any]) -> list[Tensor]:
    return [tensor for form, value in zip(forms, values, strict=True) for tensor in form.take_apart(value)]


def put_together(forms: list[Form], tensors: Iterator[Tensor]) -> list[Any]:
    return [form.put_together(tensors) for form in forms]
