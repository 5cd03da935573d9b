"""The values that models take and give."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from tokenize import TokenError
from typing import IO, Any, TypeAlias

import numpy as np

from tensorkiln.flags import Flags
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import (
    DTYPE_FROM_NUMPY_NAME,
    STRING,
    DType,
    Type,
)

# An array, a list for a sequence, a dict for a map, or None for an empty optional.
Datum: TypeAlias = Any


class Ignored(Enum):
    """Stands for an expected output that is not to be checked. It is an enumeration so that it survives pickling."""

    IGNORED = "(ignored)"


IGNORED = Ignored.IGNORED


class DataError(ValueError):
    """Test data or an input cannot be read."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.help = help


def type_name(type: Type) -> str:
    dtype = type if isinstance(type, DType) else getattr(type, "dtype", None)
    return "string" if dtype is STRING else str(dtype)


def describe(value: Datum) -> str:
    """A value's type, such as `2x3xf32`."""
    if isinstance(value, np.ndarray):
        dtype = DTYPE_FROM_NUMPY_NAME.get(value.dtype.name)
        name = value.dtype.name if dtype is None else type_name(dtype)
        return "x".join([*map(str, value.shape), name])
    if isinstance(value, list | dict):
        return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "an empty optional" if value is None else type(value).__name__


def breaks_declaration(value: Datum, type: Type) -> bool:
    """Whether an array has another size than one that is declared for it."""
    declared = getattr(type, "shape", None)
    if declared is None or not isinstance(value, np.ndarray) or len(declared) != value.ndim:
        return False
    return any(isinstance(size, int) and size != own for size, own in zip(declared, value.shape, strict=True))


def has_elements(value: Datum) -> bool:
    return any(array.size for array in arrays_in(value))


def is_void(value: Datum) -> bool:
    """Whether it holds no string and no finite number."""
    with np.errstate(invalid="ignore"):
        return not any(
            array.size if array.dtype.kind in "OU" else np.isfinite(array).any() for array in arrays_in(value)
        )


def arrays_in(value: Datum) -> Iterator[Array]:
    if isinstance(value, list | dict):
        for element in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(element)
    elif value is not None:
        yield np.asarray(value)


def as_compiled(value: Datum, flags: Flags) -> Datum:
    """A value in the type that the library has for it."""
    if isinstance(value, list):
        return [as_compiled(element, flags) for element in value]
    if flags.demote_f64_to_f32 and isinstance(value, np.ndarray) and value.dtype == np.float64:
        with np.errstate(over="ignore"):
            return value.astype(np.float32)
    return value


def read_array(file: IO[bytes], name: str) -> Array:
    """The next array of a `.npy` file. One of Python objects is refused, since to unpickle it could run any code."""
    try:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError, OverflowError, TypeError, SyntaxError, TokenError) as error:
        raise DataError(f"cannot read '{name}' as a NumPy array: {error}") from None
    return array


def as_declared(array: Array, dtype: DType | None) -> Array:
    # NumPy saves the types of ml_dtypes as plain bytes.
    if array.dtype.kind == "V" and dtype and dtype.size == array.dtype.itemsize:
        return array.view(dtype.numpy)
    return array.astype(object if array.dtype.kind == "U" else array.dtype.newbyteorder("="), copy=False)
