"""Files that hold one value after another, as IREE reads them: NumPy arrays, or raw elements."""

from __future__ import annotations

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensorkiln.data.notation import parse_tensor_type, read_file
from tensorkiln.data.values import DataError, Datum, as_declared, read_array
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import STRING, OptionalType, Type


class ValueStream:
    """`name` is the file's in messages."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name = path, name
        self._position = self._furthest = 0
        try:
            self._size = path.stat().st_size
        except OSError as error:
            raise DataError(f"cannot read '{name}': {error.strerror}") from None

    @property
    def is_at_end(self) -> bool:
        return self._position == self._size

    @property
    def unread_bytes(self) -> int:
        return self._size - self._furthest

    def rewind(self) -> None:
        self._position = 0

    def read(self, type: Type, stated: str | None = None) -> Array:
        """`type` is what the model wants, and `stated` is such as `2x3xf32`."""
        type = type.element if isinstance(type, OptionalType) else type
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                if self._path.suffix.lower() != ".npy":
                    array = self._read_raw(file, type, stated)
                elif self.is_at_end:
                    raise DataError(f"'{self.name}' has no more arrays")
                else:
                    array = as_declared(read_array(file, self.name), getattr(type, "dtype", None))
                self._position = file.tell()
        except OSError as error:
            raise DataError(f"cannot read '{self.name}': {error.strerror}") from None
        self._furthest = max(self._furthest, self._position)
        return array

    def _read_raw(self, file: BinaryIO, type: Type, stated: str | None) -> Array:
        dtype, shape = getattr(type, "dtype", None), getattr(type, "shape", None)
        if stated:
            dtype, shape = parse_tensor_type(stated, type)
        if dtype is None or shape is None or not all(isinstance(size, int) for size in shape):
            raise DataError(f"'{self.name}' is raw data, and the model does not fix its shape; save it as a .npy file")
        if dtype is STRING:
            raise DataError(f"'{self.name}' is raw data, which cannot hold strings; use a .pb or .npy file")
        needed, left = math.prod(shape) * dtype.size, self._size - self._position
        if left < needed:
            tensor = f"a {dtype.numpy.name} tensor of shape {list(shape)}"
            raise DataError(f"'{self.name}' has {left:,} bytes to read, but {tensor} needs {needed:,}")
        return np.frombuffer(file.read(needed), dtype.numpy).reshape(shape)


def read_only_value(path: Path, name: str, type: Type) -> Datum:
    """The file must hold nothing else."""
    if path.suffix.lower() == ".pb":
        return read_file(path, type, name)
    stream = ValueStream(path, name)
    value = stream.read(type)
    if stream.unread_bytes:
        raise DataError(f"'{name}' goes on for {stream.unread_bytes:,} bytes after its value")
    return value
