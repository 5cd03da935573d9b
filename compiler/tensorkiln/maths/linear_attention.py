"""Attention through a state of fixed size, which each token updates in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.primitives import Tensor, full, loop, replace_at, require


class Recurrence(NamedTuple):
    """Each has the axes (batch, heads) first, and all but `final` then the tokens."""

    outputs: Tensor
    final: Tensor
    # The states after each token, or what each added to the state, if either was asked for.
    history: Tensor | None


def repeat_heads(x: Tensor, heads: Dim) -> Tensor:
    divides = dims.less(0, x.shape[1]) * dims.equal(dims.mod(heads, x.shape[1]), 0)
    require(divides, "the ", heads, " heads cannot share ", x.shape[1], " heads equally")
    share = heads // x.shape[1]
    return x.at(replace_at(x.shape, 1, heads), lambda index: replace_at(index, 1, index[1] // share))


def recur_linearly(
    q: Tensor, k: Tensor, v: Tensor, past: Tensor | None, kept: Tensor | None, rates: Tensor | None, records: str = ""
) -> Recurrence:
    """The state is (batch, heads, size of a key, size of a value). It `records` its "states" or its "updates".

    Each token keeps a share of it, and adds its value. With `rates` it adds a share of what the state gets wrong.
    """
    (batch, _, length, depth), heads = q.shape, v.shape[1]
    q = repeat_heads(q, dims.maximum(q.shape[1], heads))
    k = repeat_heads(k.conform((batch, k.shape[1], length, depth), "key"), heads)
    v = v.conform((batch, heads, length, v.shape[3]), "value")
    shape = (batch, heads, depth, v.shape[3])
    initial = full(shape, 0, q.dtype) if past is None else past.conform(shape, "past_state")
    kept = None if kept is None else kept.broadcast_to(k.shape)
    rates = None if rates is None else rates.broadcast_to((batch, heads, length))

    def step(time: Dim, states: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        column, update = k.pick(2, time).unsqueeze(3), v.pick(2, time).unsqueeze(2)
        state = states[0] if kept is None else states[0] * kept.pick(2, time).unsqueeze(3)
        if rates is not None:
            recalled = (state * column).sum(2, keepdims=True)
            update = (update - recalled) * rates.pick(2, time).reshape((batch, heads, 1, 1))
        state = state + column * update
        output = (repeat_heads(state, q.shape[1]) * q.pick(2, time).unsqueeze(3)).sum(2)
        return None, [state, output, *{"": [], "states": [state], "updates": [update]}[records]]

    final, outputs, *recorded = loop(length, [initial], step)
    entry = shape if records == "states" else (batch, heads, v.shape[3])
    history = recorded[0].reshape((length, *entry)).move_axis(0, 2) if recorded else None
    return Recurrence(
        outputs.reshape((length, *q.shape[:2], v.shape[3])).move_axis(0, 2), final.conform(shape), history
    )
