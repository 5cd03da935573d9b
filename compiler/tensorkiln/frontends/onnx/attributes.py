"""ONNX's attributes as plain values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.frontends.onnx.tensors import read_sparse_tensor, read_tensor
from tensorkiln.frontends.onnx.types import read_text, read_type
from tensorkiln.frontends.sources import ModelFile
from tensorkiln.ir.attributes import Elements

_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
# The ways to write a Constant's value other than as a tensor: the type of an element, and whether there are several.
_CONSTANT_FORMS = {
    "value_float": (float, np.float32, False),
    "value_floats": (float, np.float32, True),
    "value_int": (int, np.int64, False),
    "value_ints": (int, np.int64, True),
    "value_string": (str, np.object_, False),
    "value_strings": (str, np.object_, True),
}


def read_attribute(attribute: AttributeProto, model: ModelFile | None = None) -> Any:
    """A graph stays a `GraphProto`, because its meaning depends on where it stands."""
    field = _FIELDS.get(attribute.type) or _find_field(attribute)
    value = getattr(attribute, field)
    if field in ("f", "i", "g"):
        return value
    if field in ("floats", "ints"):
        return tuple(value)
    if field == "graphs":
        raise UnsupportedError("unsupported-attribute", "it is a list of graphs, which no operator of ours takes")
    readers: dict[tuple[str, str], Callable[[Any], Any]] = {
        ("s", "strings"): read_text,
        ("t", "tensors"): lambda tensor: read_tensor(tensor, model),
        ("sparse_tensor", "sparse_tensors"): lambda sparse: read_sparse_tensor(sparse, model),
        ("tp", "type_protos"): read_type,
    }
    (single, _), read = next(entry for entry in readers.items() if field in entry[0])
    return read(value) if field == single else tuple(map(read, value))


def constant_value(attributes: Mapping[str, Any]) -> Elements:
    """The tensor that the attributes of a Constant node stand for."""
    if len(attributes) != 1:
        found = ", ".join(f"'{name}'" for name in attributes) or "none"
        raise InvalidError("bad-constant", f"a Constant needs exactly one attribute for its value, but has {found}")
    ((name, value),) = attributes.items()
    if name in ("value", "sparse_value") and isinstance(value, Elements):
        return value
    if name in _CONSTANT_FORMS:
        element, dtype, several = _CONSTANT_FORMS[name]
        elements = value if isinstance(value, tuple) else (value,)
        if isinstance(value, tuple) == several and all(isinstance(item, element) for item in elements):
            return Elements.of(np.array(value, dtype))
    raise InvalidError("bad-constant", f"the attribute '{name}' is not a value of the kind that a Constant takes")


def _find_field(attribute: AttributeProto) -> str:
    """Before IR version 2 an attribute did not state its type."""
    present = [field.name for field, _ in attribute.ListFields() if field.name in _FIELDS.values()]
    if len(present) != 1:
        raise InvalidError("bad-attribute", "it states no type, and has no single value")
    return str(present[0])
