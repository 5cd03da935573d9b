"""Turns each kind of value into the tensors that carry it across the C ABI, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from .signature import ValueType, tensor_types
from .structures import blank_tensor, build_map, build_sequence, flatten_map, flatten_sequence


@dataclass(frozen=True)
class ValueKind:
    """`to_tensors` takes the input's name, for its errors."""

    to_tensors: Callable[[str, ValueType, Any], Sequence[Any]]
    from_tensors: Callable[[ValueType, Sequence[NDArray[Any]]], Any]


def _content_type(optional: ValueType) -> ValueType:
    return {**optional["element"], "tensors": optional["tensors"][1:]}


def _flatten_optional(name: str, value_type: ValueType, value: Any) -> list[Any]:
    content = _content_type(value_type)
    if value is None:
        return [False, *map(blank_tensor, content["tensors"])]
    return [True, *KINDS[content["kind"]].to_tensors(name, content, value)]


def _build_optional(value_type: ValueType, tensors: Sequence[NDArray[Any]]) -> Any:
    content = _content_type(value_type)
    return KINDS[content["kind"]].from_tensors(content, tensors[1:]) if tensors[0] else None


KINDS: dict[str, ValueKind] = {
    "tensor": ValueKind(lambda name, value_type, value: [value], lambda value_type, tensors: tensors[0]),
    "sequence": ValueKind(flatten_sequence, build_sequence),
    "map": ValueKind(flatten_map, build_map),
    "optional": ValueKind(_flatten_optional, _build_optional),
}


def to_tensors(ports: list[dict[str, Any]], values: Sequence[Any]) -> list[Any]:
    return [
        tensor
        for port, value in zip(ports, values, strict=True)
        for tensor in KINDS[port["type"]["kind"]].to_tensors(port["name"], port["type"], value)
    ]


def from_tensors(ports: list[dict[str, Any]], tensors: Sequence[NDArray[Any]]) -> list[Any]:
    remaining = iter(tensors)
    return [
        KINDS[value_type["kind"]].from_tensors(value_type, list(islice(remaining, len(tensor_types(value_type)))))
        for value_type in (port["type"] for port in ports)
    ]
