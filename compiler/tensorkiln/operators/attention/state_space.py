"""The layers that stand in for attention with a state of fixed size."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F32
from tensorkiln.maths.activations import swish
from tensorkiln.maths.attention import default_scale, merge_heads, split_heads
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, concat, exp, full, loop, replace_at, require

# Whether each rule takes a decay, and a rate.
_UPDATE_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


def _repeat_heads(x: Tensor, heads: Dim) -> Tensor:
    share = heads // x.shape[1]
    return x.at(replace_at(x.shape, 1, heads), lambda index: replace_at(index, 1, index[1] // share))


@operator("LinearAttention", since=27, widens=False)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    *,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    update_rule: str,
    v_num_heads: int = 0,
) -> list[Tensor]:
    """Tokens are taken one at a time, whatever `chunk_size` suggests."""
    check_choice("update_rule", update_rule, _UPDATE_RULES)
    if _UPDATE_RULES[update_rule] != (decay is not None, rate is not None):
        raise InvalidError(
            "wrong-count", f"'{update_rule}' must have decay just if it is gated, and beta just if delta"
        )
    heads = v_num_heads or kv_num_heads
    q, k = split_heads(query.cast(F32), q_num_heads, "query"), split_heads(key.cast(F32), kv_num_heads, "key")
    v = split_heads(value.cast(F32), heads, "value")
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        message = f"{q_num_heads} query heads and {heads} value heads cannot share {kv_num_heads} key heads"
        raise InvalidError("bad-attribute", message)
    batch, _, length, depth = q.shape
    q = _repeat_heads(q, max(q_num_heads, heads))
    k = _repeat_heads(k.conform((batch, kv_num_heads, length, depth), "key"), heads)
    v = v.conform((batch, heads, length, v.shape[3]), "value")
    shape = (batch, heads, depth, v.shape[3])
    initial = full(shape, 0, F32) if past is None else past.cast(F32).conform(shape, "past_state")
    kept = None if decay is None else split_heads(exp(decay.cast(F32)), heads, "decay").broadcast_to(k.shape)
    rates = None if rate is None else rate.cast(F32).broadcast_to((batch, length, heads))

    def step(time: Dim, states: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        column, update = k.pick(2, time).unsqueeze(3), v.pick(2, time).unsqueeze(2)
        state = states[0] if kept is None else states[0] * kept.pick(2, time).unsqueeze(3)
        if rates is not None:
            recalled = (state * column).sum(2, keepdims=True)
            update = (update - recalled) * rates.pick(1, time).reshape((batch, heads, 1, 1))
        state = state + column * update
        output = (_repeat_heads(state, q.shape[1]) * q.pick(2, time).unsqueeze(3)).sum(2)
        return None, [state, output] + [state] * any(node.wanted[2:])

    final, outputs, *history = loop(length, [initial], step)
    outputs = outputs.reshape((length, *q.shape[:2], v.shape[3]))
    y = merge_heads(outputs.move_axis(0, 2) * (scale or default_scale(q))).cast(query.dtype)
    states = [final.conform(shape), *(snapshots.reshape((length, *shape)).move_axis(0, 1) for snapshots in history)]
    return [y, *(state.cast((query if past is None else past).dtype) for state in states)]


@operator("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    check_at_least("dilation", dilation, 1)
    check_rank(x, 3, "the input")
    check_rank(weights, 3, "the weight")
    (batch, channels, length), taps = x.shape, weights.shape[2]
    require(dims.less(0, taps), "the weight has no taps")
    history = (batch, channels, dims.maximum(taps - 1, 0) * dilation)
    samples = concat([full(history, 0, x.dtype) if past is None else past.conform(history, "past_state"), x], 2)
    seen = samples.at((batch, channels, taps, length), lambda index: (*index[:2], index[2] * dilation + index[3]))
    y = (seen * weights.conform((channels, 1, taps), "the weight").move_axis(2, 1)).sum(2)
    y = y if bias is None else y + bias.conform((channels,), "the bias").unsqueeze(1)
    return y if activation == "none" else swish(y), samples.slice(2, length, history[2])
