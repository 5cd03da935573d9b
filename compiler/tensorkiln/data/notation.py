"""Values in files, and in IREE's way to write them: `2x3xf32=1 2 3 4 5 6`."""

from __future__ import annotations

import math
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.data.values import DataError, Datum, as_declared, describe, read_array
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import (
    BOOL,
    DTYPE_FROM_NUMPY_NAME,
    DTYPES,
    STRING,
    DeclaredTensorType,
    DType,
    Kind,
    MapType,
    OptionalType,
    SequenceType,
    Type,
    UnknownType,
)

_TYPED = re.compile(r"((?:\d{1,18}x)*)([a-z!][\w<>.]*)\s*(?:=(.*))?", re.DOTALL | re.IGNORECASE)
_DTYPE_NAMES = {
    **DTYPE_FROM_NUMPY_NAME,
    **{name.lower(): dtype for name, dtype in DTYPES.items()},
    **{f"u{bits}": DTYPES[f"ui{bits}"] for bits in (2, 4, 8, 16, 32, 64)},
    **{f"i{bits}": DTYPES[f"si{bits}"] for bits in (2, 4)},
    "string": STRING,
}
_MAX_FILLED_BYTES = 4 << 30


def parse_value(text: str, type: Type, folder: Path) -> Datum:
    """`type` is what the model wants. It gives an integer its sign, and a bare number its type."""
    text = text.strip()
    if text.startswith("@"):
        return read_file(folder / text[1:], type)
    if isinstance(type, OptionalType):
        return None if text.lower() == "none" else parse_value(text, type.element, folder)
    wanted: DType | None = type if isinstance(type, DType) else getattr(type, "dtype", None)
    match = _TYPED.fullmatch(text)
    if match is None or (match[2].lower() not in _DTYPE_NAMES and not match[1] and match[3] is None):
        if wanted is None or len(text.split()) != 1 or "=" in text:
            raise DataError(f"cannot read '{text[:80]}': write a value as 2x3xf32=1 2 3 4 5 6, or as @file.npy")
        return _parse_elements(text, wanted, ())
    dtype, shape = parse_tensor_type(match[1] + match[2], type)
    contents = (match[3] or "").strip()
    if not contents.startswith("@"):
        return _parse_elements(contents, dtype, shape)
    path = folder / contents[1:]
    return read_file(path, type) if path.suffix.lower() in (".npy", ".pb") else _read_raw(path, dtype, shape)


def parse_tensor_type(text: str, type: Type) -> tuple[DType, tuple[int, ...]]:
    """Such as `2x3xi8`, with the sign of the model's `type`."""
    match = _TYPED.fullmatch(text.strip())
    dtype = _DTYPE_NAMES.get(match[2].lower()) if match else None
    if match is None or dtype is None:
        raise DataError(f"'{match[2] if match else text[:80]}' is not an element type such as f32, i64, ui8 or i1")
    wanted: DType | None = type if isinstance(type, DType) else getattr(type, "dtype", None)
    if dtype.kind is Kind.SIGNLESS and wanted and wanted.is_integer and wanted.bits == dtype.bits:
        dtype = wanted
    return dtype, tuple(map(int, re.findall(r"\d+", match[1])))


def read_file(path: Path, type: Type, name: str | None = None) -> Datum:
    """A `.npy` or `.pb` file, or raw bytes in the shape that the model declares."""
    dtype, shape = getattr(type, "dtype", None), getattr(type, "shape", None)
    if path.suffix.lower() == ".pb":
        from tensorkiln.data.protobuf_values import read_proto  # It imports `onnx`, which is slow.

        return read_proto(_read_bytes(path), type, name or path.name)
    if path.suffix.lower() == ".npy":
        return _read_npy(path, dtype)
    if dtype is None or shape is None or not all(isinstance(size, int) for size in shape):
        raise DataError(f"'{path.name}' is raw data and the shape is not fixed, so state it: 2x3xf32=@{path.name}")
    return _read_raw(path, dtype, shape)


def write_file(path: Path, value: Datum, type: Type) -> None:
    """The suffix chooses among `.npy`, `.pb` and raw bytes."""
    suffix = path.suffix.lower()
    if suffix == ".pb":
        from tensorkiln.data.protobuf_values import write_proto

        path.write_bytes(write_proto(value, type))
    elif not isinstance(value, np.ndarray) or (value.dtype == object and suffix != ".npy"):
        raise DataError(f"'{path}' cannot hold {describe(value)}; save it as a .pb file")
    elif suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, value.astype(str) if value.dtype == object else value)
    else:
        path.write_bytes(value.tobytes())


def signature_type(described: dict[str, Any]) -> Type:
    """A type in a library's signature, as far as reading a value needs it."""
    if described["kind"] == "tensor":
        shape = described["shape"]
        return DeclaredTensorType(_DTYPE_NAMES[described["dtype"]], None if shape is None else tuple(shape))
    element = signature_type(described["element"]) if "element" in described else UnknownType()
    kinds = {"sequence": SequenceType(element), "optional": OptionalType(element)}
    return kinds.get(described["kind"], MapType(STRING, element))


def format_value(value: Datum, limit: int) -> str:
    """The text that `parse_value` reads, cut short after `limit` elements."""
    if value is None:
        return "none"
    if isinstance(value, list):
        return "[" + ", ".join(format_value(element, limit) for element in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {element}" for key, element in value.items()) + "}"
    shown = value.ravel()[:limit]
    if value.dtype == object:
        words = [shlex.quote(string) for string in shown]
    else:
        words = [str(element) for element in (shown.astype(np.uint8) if value.dtype == bool else shown)]
    if value.ndim > 1 and words:
        rows = (words[start : start + value.shape[-1]] for start in range(0, len(words), value.shape[-1]))
        words = ["".join(f"[{' '.join(row)}]" for row in rows)] if value.dtype != object else words
    return f"{describe(value)}={' '.join(words)}{' ...' if value.size > limit else ''}"


def _parse_elements(text: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    """One element fills the tensor, and none fills it with zeros."""
    count = math.prod(shape)
    if math.prod(size or 1 for size in shape) * dtype.size > _MAX_FILLED_BYTES or len(shape) > 32:
        raise DataError(f"a value of shape {list(shape)} is too large to write out; give it as a file")
    try:
        words = shlex.split(text) if dtype is STRING else re.findall(r"[^\s,\[\]]+", text)
        elements = [_parse_element(word, dtype) for word in words] or ["" if dtype is STRING else 0]
    except ValueError as error:
        raise DataError(f"cannot read the elements as {dtype.numpy.name}: {error}") from None
    if len(elements) not in (1, count):
        raise DataError(f"the shape {list(shape)} needs {count} elements or one, but {len(elements)} are given")
    array = np.array(elements, dtype.numpy)
    return np.full(shape, array[0], dtype.numpy) if len(elements) == 1 else array.reshape(shape)


def _parse_element(word: str, dtype: DType) -> Any:
    if dtype is STRING:
        return word
    if not (dtype.is_integer or dtype is BOOL):
        return complex(word) if dtype.kind is Kind.COMPLEX else float(word)
    number = int({"true": "1", "false": "0"}.get(word.lower(), word))
    low, high = dtype.lowest, dtype.highest
    if not low <= number <= high:
        raise ValueError(f"{number} is not between {low} and {high}")
    return number


def _read_raw(path: Path, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype is STRING:
        raise DataError(f"'{path.name}' is raw data, which cannot hold strings; use a .pb or .npy file")
    data, needed = _read_bytes(path), math.prod(shape) * dtype.size
    if len(data) != needed:
        tensor = f"a {dtype.numpy.name} tensor of shape {list(shape)}"
        raise DataError(f"'{path.name}' has {len(data):,} bytes, but {tensor} needs {needed:,}")
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _read_npy(path: Path, dtype: DType | None) -> Array:
    try:
        with path.open("rb") as file:
            return as_declared(read_array(file, path.name), dtype)
    except OSError as error:
        raise DataError(f"cannot read '{path}': {error.strerror}") from None


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read '{path}': {error.strerror}") from None
