"""The text of attributes, constants and locations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.diagnostics import Location
from tensorkiln.ir import attributes
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dims import Expr
from tensorkiln.ir.spelling import format_name, format_type, quote
from tensorkiln.ir.text.scalars import format_scalar, format_scalars, part_type
from tensorkiln.ir.types import BOOL, F64, I64, STRING, DType, Kind, TensorType, Type, VectorType

ELIDED = "__elided__"
# Past this many elements a constant is written in hexadecimal, as MLIR does, or left out.
LARGE_CONSTANT = 100
_RESOURCE_ALIGNMENT = (64).to_bytes(4, "little")


class AttributePrinter:
    def __init__(self, *, weights: bool) -> None:
        self._weights = weights
        self._resources: dict[str, Elements] = {}

    def attribute(self, value: Any, *, in_array: bool = False) -> str:
        match value:
            case bool() | np.bool_():
                return format_scalar(value, BOOL)
            case int() | np.integer():
                return str(value) if in_array else f"{value} : {I64}"
            case float() | np.floating():
                text = format_scalar(value, F64)
                return text if in_array and math.isfinite(value) else f"{text} : {F64}"
            case str():
                return quote(value)
            case attributes.Number(number, dtype):
                return format_scalar(number, dtype) + ("" if dtype is BOOL else f" : {dtype}")
            case tuple() | list():
                return f"[{', '.join(self.attribute(element, in_array=True) for element in value)}]"
            case dict() if all(key and isinstance(key, str) for key in value):
                return self.dictionary(value.items())
            case dict():
                return f"#tk.dict<{self.attribute(list(value.items()))}>"
            case Type():
                return format_type(value)
            case Expr():
                return f"#tk.dim<{quote(str(value))}>"
            case Elements():
                return f"{self.contents(value)} : {format_type(value.type)}"
            case attributes.DenseArray(dtype, values):
                listed = ", ".join(format_scalar(element, dtype) for element in values)
                return f"array<{dtype}: {listed}>" if values else f"array<{dtype}>"
            case attributes.SymbolRef(name):
                return f"@{format_name(name)}"
            case attributes.Unit():
                return "unit"
            case attributes.OpaqueAttribute(text):
                return text
            case Location():
                return f"loc({format_location(value)})"
            case None:
                return "#tk.none"
        raise TypeError(f"the attribute {value!r} has no text")

    def dictionary(self, entries: Iterable[tuple[str, Any]]) -> str:
        listed = [
            format_name(key) + ("" if isinstance(value, attributes.Unit) else f" = {self.attribute(value)}")
            for key, value in entries
        ]
        return f"{{{', '.join(listed)}}}"

    def optional_dictionary(self, entries: Mapping[str, Any], omit: Sequence[str] = (), keyword: str = "") -> str:
        """A space and the dictionary, or nothing if it is empty."""
        keys = sorted([key for key in entries if key not in omit])
        return f"{keyword} {self.dictionary([(key, entries[key]) for key in keys])}" if keys else ""

    def contents(self, elements: Elements) -> str:
        """A constant without its type."""
        type = elements.type
        assert isinstance(type, TensorType | VectorType)
        is_large = isinstance(type, TensorType) and math.prod(type.static_shape) > LARGE_CONSTANT
        if isinstance(elements, attributes.ElidedElements) or (is_large and not self._weights):
            return f"dense_resource<{ELIDED}>"
        if isinstance(elements, attributes.SparseElements):
            indices, values = _nested(elements.indices, I64), _nested(elements.values, type.dtype)
            return f"sparse<{indices}, {values}>" if elements.values.size else "sparse<>"
        if isinstance(elements, attributes.ResourceElements):
            self._resources[elements.name] = elements
            return f"dense_resource<{format_name(elements.name)}>"
        return f"dense<{_dense(np.asarray(elements.read()), type.dtype)}>"

    def resources(self) -> str:
        """The section that ends a file, for the resources that have been printed."""
        entries = ",\n".join(
            f'      {format_name(name)}: "{_hexadecimal(_RESOURCE_ALIGNMENT + elements.read().tobytes())}"'
            for name, elements in self._resources.items()
        )
        return entries and f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}\n#-}}\n"


def _dense(array: Array, dtype: DType) -> str:
    if array.size == 0:
        return ""
    first = array[(slice(1),) * array.ndim].reshape(1) if array.ndim else array.reshape(1)
    if _is_splat(array, first):
        return _literals(first, dtype)[0]
    # How MLIR packs narrower elements into hexadecimal has changed between its versions.
    if array.size > LARGE_CONSTANT and dtype is not STRING and dtype.bits == 8 * dtype.size:
        return f'"{_hexadecimal(array.tobytes())}"'
    return _nested(array, dtype)


def _is_splat(array: Array, first: Array) -> bool:
    if not any(stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1):
        return True
    if array.dtype == object:
        return bool((array == first[0]).all())
    return array.tobytes() == first.tobytes() * array.size


def _hexadecimal(data: bytes) -> str:
    return f"0x{data.hex().upper()}"


def _literals(flat: Array, dtype: DType) -> list[str]:
    if dtype is STRING:
        return [quote(text) for text in flat]
    if dtype.kind is not Kind.COMPLEX:
        return format_scalars(flat, dtype)
    part = part_type(dtype)
    parts = format_scalars(np.ascontiguousarray(flat).view(part.numpy), part)
    return [f"({real},{imaginary})" for real, imaginary in zip(parts[::2], parts[1::2], strict=True)]


def _nested(array: Array, dtype: DType) -> str:
    items = _literals(array.reshape(-1), dtype)
    if not items:
        return f"[{', '.join(['[]'] * len(array))}]"
    for size in reversed(array.shape):
        items = [f"[{', '.join(items[start : start + size])}]" for start in range(0, len(items), size)]
    return items[0]


def format_location(location: Location) -> str:
    """What stands inside `loc(...)`."""
    location = location.origin or location
    if location.fused:
        return f"fused[{', '.join(map(format_location, location.sources()))}]"
    text = f"{quote(location.file)}:{location.line or 0}:{location.column or 0}" if location.file else "unknown"
    if location.op is not None:
        text = f"fused<#tk.op<{quote(location.op)}>>[{text}]"
    if location.node is not None:
        text = quote(location.node) + ("" if text == "unknown" else f"({text})")
    return text
