"""String tensors: object arrays in Python, and pointers to a length and its bytes in C."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import RunError

_HEADER_BYTES = 8


def encode_strings(name: str, strings: NDArray[Any]) -> NDArray[np.uintp]:
    """An array of pointers, which keeps alive the bytes that they point to."""
    records = [string_record(name, string) for string in strings.ravel().tolist()]
    text = np.frombuffer(b"".join(records), np.uintp)
    memory = np.concatenate([np.zeros(len(records), np.uintp), text])
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    pointers = memory[: len(records)]
    pointers[:] = memory.ctypes.data + pointers.nbytes + np.cumsum(sizes) - sizes
    return pointers.reshape(strings.shape)


def string_record(name: str, string: object) -> bytes:
    if isinstance(string, str):
        string = string.encode(errors="surrogateescape")
    if not isinstance(string, bytes):
        raise RunError(f"input '{name}' holds a value of type {type(string).__name__}, but the model takes strings")
    return len(string).to_bytes(_HEADER_BYTES, "little") + string + bytes(-len(string) % _HEADER_BYTES)


def decode_strings(pointers: NDArray[np.uintp]) -> NDArray[np.object_]:
    strings = np.empty(pointers.size, object)
    strings[:] = [_read(address) for address in pointers.ravel().tolist()]
    return strings.reshape(pointers.shape)


def _read(address: int) -> str:
    length = ctypes.c_int64.from_address(address).value
    return ctypes.string_at(address + _HEADER_BYTES, length).decode(errors="surrogateescape")
