"""The softmax, of which attention's is one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.composites.definition import composite
from tensorkiln.ir.types import F32, F64, TensorType
from tensorkiln.loops.elementary import LIFT
from tensorkiln.primitives import Tensor, exp, maximum, tk, where
from tensorkiln.primitives.definitions import expect
from tensorkiln.primitives.tensor import emit


def softmax(x: Tensor, axes: Sequence[int], sink: Tensor | None = None, rescues: tk.Rescue = "none") -> Tensor:
    """`sink` is the score of one more element in each row, whose share is left out of the result."""
    axes = tuple(sorted(map(x.axis, axes)))
    return emit(tk.Softmax, [x, *for_each_row(sink, x, axes)], axes=axes, rescues=rescues)


def for_each_row(sink: Tensor | None, x: Tensor, axes: Sequence[int]) -> list[Tensor]:
    return [] if sink is None else [sink.broadcast_to([1 if at in axes else size for at, size in enumerate(x.shape)])]


def weigh(
    x: Tensor, axes: Sequence[int], sink: Tensor | None, rescues: tk.Rescue, room: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each element's weight, and each row's total. With `room`, both are `room * 2**LIFT` times as large."""
    # A NaN that the largest passes over still reaches the whole row, through the total.
    largest = x.reduce("max_of_numbers", axes, keepdims=True)
    if sink is not None or rescues == "hidden":
        largest = maximum(largest, float(np.finfo(x.dtype.numpy).min) if sink is None else sink)
    weights = exp(x - largest) if room is None else (x - largest).apply("lifted_exp") * room
    total, heaviest = weights.sum(axes, keepdims=True), 1 if room is None else room * 2.0**LIFT
    if sink is not None:
        return weights, total + exp(sink - largest) * heaviest
    # Only a row that is all hidden, or has no elements, weighs less than its heaviest.
    return weights, total if rescues != "hidden" and room is None else maximum(total, heaviest)


def check_rows(x: TensorType, axes: Sequence[int], sink: TensorType | None = None, rescues: str = "none") -> None:
    expect(
        x.dtype in (F32, F64) and all(0 <= axis < x.rank for axis in axes), "takes floats, along axes that they have"
    )
    rows = TensorType(x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    expect(sink in (None, rows), "must have a sink for each row")
    expect(rescues in ("none", "hidden", "all"), "there are no such rows to rescue")


def _rule(
    x: TensorType, sink: TensorType | None = None, *, axes: Sequence[int], rescues: str, result: object
) -> TensorType:
    check_rows(x, axes, sink, rescues)
    return x


@composite(tk.Softmax, _rule)
def decomposed(
    x: Tensor, sink: Tensor | None = None, *, axes: Sequence[int], rescues: tk.Rescue, result: object = None
) -> Tensor:
    weights, total = weigh(x, axes, sink, rescues)
    shares = weights * (1 / total)
    return where(shares.equal(shares), shares, 0) if rescues == "all" else shares
