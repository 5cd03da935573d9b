"""ONNX's types and texts as the IR's."""

from __future__ import annotations

from onnx import TensorShapeProto, TypeProto

from tensorkiln.diagnostics import InvalidError, LimitError
from tensorkiln.frontends.onnx.limits import MAX_RANK
from tensorkiln.ir.types import (
    DTYPE_FROM_ONNX,
    DeclaredTensorType,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    Type,
    UnknownType,
)

# What exporters write for "unknown". Two dimensions of such a name need not be equal.
_ANONYMOUS = frozenset({"", "?", "*", "-1", "None"})


def read_text(text: str | bytes) -> str:
    """Protobuf hands over a name that is not UTF-8 as bytes."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def read_domain(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else read_text(domain)


def read_dtype(code: int) -> DType:
    if code not in DTYPE_FROM_ONNX:
        problem = f"is {code}, which ONNX does not define" if code else "is not set"
        raise InvalidError("bad-element-type", f"its element type {problem}")
    return DTYPE_FROM_ONNX[code]


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise LimitError("rank-limit", f"it has {rank} dimensions, and the limit is {MAX_RANK}")


def read_type(proto: TypeProto) -> Type:
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            check_rank(len(tensor.shape.dim))
            shape = tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return DeclaredTensorType(read_dtype(tensor.elem_type) if tensor.elem_type else None, shape)
        case "sequence_type":
            return SequenceType(read_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(read_type(proto.optional_type.elem_type))
        case "map_type":
            return MapType(read_dtype(proto.map_type.key_type), read_type(proto.map_type.value_type))
    return UnknownType()


def _read_dimension(dimension: TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    name = read_text(dimension.dim_param)
    return None if name in _ANONYMOUS else name
