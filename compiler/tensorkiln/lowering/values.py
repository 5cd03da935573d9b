"""What an ONNX value is while it is lowered: a tensor, or nothing."""

from __future__ import annotations

from typing import Any

from tensorkiln.ir.types import F32, F64, NoneType, Type
from tensorkiln.primitives import Tensor


def type_of(value: Any) -> Type:
    type: Type = NoneType() if value is None else value.value.type if isinstance(value, Tensor) else value.type
    return type


def demote(value: Any) -> Any:
    return value.cast(F32) if isinstance(value, Tensor) and value.dtype is F64 else value
