"""Conversions between element types."""

from __future__ import annotations

from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor


@operator("Cast", widens=False)
def cast(x: Tensor, *, to: int) -> Tensor:
    return x.cast(read_dtype(to))
