"""Values as ONNX's `.pb` files hold them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from tensorkiln.data.values import DataError, Datum
from tensorkiln.diagnostics import RejectionError
from tensorkiln.frontends.onnx.tensors import read_strings, read_tensor
from tensorkiln.ir.types import MapType, OptionalType, SequenceType, Type

_MESSAGES: dict[type, Any] = {SequenceType: SequenceProto, OptionalType: OptionalProto, MapType: MapProto}


def read_proto(data: bytes, kind: Type, file_name: str) -> Datum:
    """Protobuf does not say which message a file holds, so the model's type has to."""
    message = _MESSAGES.get(type(kind), TensorProto)
    try:
        return _from_proto(message.FromString(data))
    except DecodeError:
        raise DataError(f"'{file_name}' is not an ONNX {message.__name__}") from None
    except RejectionError as rejection:
        raise DataError(f"cannot read '{file_name}' as an ONNX {message.__name__}: {rejection.message}") from None


def tensor_name(path: Path) -> str:
    """The name that a saved tensor has inside its file. Empty where that cannot be read."""
    try:
        return str(TensorProto.FromString(path.read_bytes()).name)
    except (DecodeError, OSError):
        return ""


def write_proto(value: Datum, kind: Type, name: str = "") -> bytes:
    if isinstance(kind, OptionalType):
        return numpy_helper.from_optional(value, name).SerializeToString()
    if isinstance(value, dict):
        return numpy_helper.from_dict(value, name).SerializeToString()
    if isinstance(value, list):
        return numpy_helper.from_list(value, name).SerializeToString()
    return numpy_helper.from_array(np.asarray(value), name).SerializeToString()


def _from_proto(proto: TensorProto | SequenceProto | OptionalProto | MapProto) -> Datum:
    if isinstance(proto, TensorProto):
        return read_tensor(proto).read()
    if isinstance(proto, SequenceProto):
        fields = (proto.tensor_values, proto.sequence_values, proto.map_values, proto.optional_values)
        return [_from_proto(element) for field in fields for element in field]
    if isinstance(proto, MapProto):
        keys = [*proto.keys, *read_strings(proto.string_keys)]
        return dict(zip(keys, _from_proto(proto.values), strict=False))
    present = (name for name in ("tensor_value", "sequence_value", "map_value") if proto.HasField(name))
    return next((_from_proto(getattr(proto, name)) for name in present), None)
