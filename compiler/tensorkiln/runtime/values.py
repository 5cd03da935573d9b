"""Turns each kind of value into the tensors that carry it across the C ABI, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from .signature import ValueType, tensor_types


@dataclass(frozen=True)
class ValueKind:
    """`to_tensors` takes the input's name, for its errors."""

    to_tensors: Callable[[str, ValueType, Any], Sequence[Any]]
    from_tensors: Callable[[ValueType, Sequence[NDArray[Any]]], Any]


KINDS = {
    "tensor": ValueKind(lambda name, value_type, value: [value], lambda value_type, tensors: tensors[0]),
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
