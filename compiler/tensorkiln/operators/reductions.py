"""Reductions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor


@operator("ReduceMean")
def reduce_mean(x: Tensor, chosen: Tensor | None = None, *, keepdims: int, axes: Sequence[int] | None = None) -> Tensor:
    axes = axes if chosen is None else [axis for axis in chosen.dims() if isinstance(axis, int)]
    return x.mean(axes or None, keepdims=bool(keepdims))
