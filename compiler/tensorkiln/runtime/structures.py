"""Sequences, maps and sequences of maps, to and from the tensors that carry them across the C ABI."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import RunError
from .signature import ValueType
from .tensors import to_array


def flatten_sequence(name: str, value_type: ValueType, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise RunError(f"input '{name}' has type {type(value).__name__}, but the model takes a list of tensors")
    if value_type["element"]["kind"] == "map":
        keys = list(value[0]) if value else []
        return [keys, [[row[key] for key in keys] for row in value]]
    dtype = value_type["tensors"][0]["dtype"]
    arrays = [to_array(f"{name}[{position}]", dtype, item) for position, item in enumerate(value)]
    return [
        np.concatenate([to_array(name, dtype, []), *arrays], axis=None),
        np.array([array.ndim for array in arrays], np.int64),
        np.array([size for array in arrays for size in array.shape], np.int64),
    ]


def build_sequence(value_type: ValueType, tensors: Sequence[NDArray[Any]]) -> list[Any]:
    if value_type["element"]["kind"] == "map":
        keys = tensors[0].tolist()
        return [dict(zip(keys, row, strict=True)) for row in tensors[1].tolist()]
    data, ranks, sizes = tensors
    remaining, start, arrays = iter(sizes.tolist()), 0, []
    for rank in ranks.tolist():
        shape = tuple(islice(remaining, rank))
        arrays.append(data[start : start + math.prod(shape)].reshape(shape))
        start += arrays[-1].size
    return arrays


def flatten_map(name: str, value_type: ValueType, value: Any) -> list[list[Any]]:
    if not isinstance(value, Mapping):
        raise RunError(f"input '{name}' has type {type(value).__name__}, but the model takes a dict")
    return [list(value), list(value.values())]


def build_map(value_type: ValueType, tensors: Sequence[NDArray[Any]]) -> dict[Any, Any]:
    keys, values = tensors
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def blank_tensor(tensor_type: ValueType) -> NDArray[Any]:
    """What stands for the content of an empty optional."""
    shape = [size if isinstance(size, int) else 0 for size in tensor_type["shape"]]
    dtype = to_array("", tensor_type["dtype"], []).dtype
    return np.full(shape, "", object) if tensor_type["dtype"] == "string" else np.zeros(shape, dtype)
