"""Operators that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, check_indices, concat, take


@operator("Transpose", widens=False)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@operator("Concat", widens=False)
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return concat(parts, axis)


@operator("Gather", widens=False)
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return take(x, check_indices(indices, x.shape[x.axis(axis)]), axis)


@operator("Slice", since=10, widens=False)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    for axis, start, end in zip(
        range(x.rank) if axes is None else axes.dims(), starts.dims(), ends.dims(), strict=False
    ):
        assert isinstance(axis, int)
        size = x.shape[axis]
        start, end = (dims.clamp(dims.choose(dims.less(at, 0), at + size, at), 0, size) for at in (start, end))
        x = x.slice(axis, start, dims.maximum(end - start, 0))
    return x
