"""The layers that stand in for attention with a state of fixed size."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32
from tensorkiln.maths.activations import swish
from tensorkiln.maths.attention import default_scale, merge_heads, split_heads
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.linear_attention import recur_linearly
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, concat, exp, full, require

# Whether each rule takes a decay, and a rate.
_UPDATE_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


def check_update_rule(rule: str, decay: Tensor | None, rate: Tensor | None) -> None:
    check_choice("update_rule", rule, _UPDATE_RULES)
    if _UPDATE_RULES[rule] != (decay is not None, rate is not None):
        raise InvalidError("wrong-count", f"'{rule}' must have decay just if it is gated, and beta just if delta")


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
    check_update_rule(update_rule, decay, rate)
    heads = v_num_heads or kv_num_heads
    q, k = split_heads(query.cast(F32), q_num_heads, "query"), split_heads(key.cast(F32), kv_num_heads, "key")
    v = split_heads(value.cast(F32), heads, "value")
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        message = f"{q_num_heads} query heads and {heads} value heads cannot share {kv_num_heads} key heads"
        raise InvalidError("bad-attribute", message)
    kept = None if decay is None else split_heads(exp(decay.cast(F32)), heads, "decay")
    rates = None if rate is None else rate.cast(F32).broadcast_to((*query.shape[:2], heads)).move_axis(2, 1)
    initial, records = None if past is None else past.cast(F32), "states" * any(node.wanted[2:])
    outputs, final, history = recur_linearly(q, k, v, initial, kept, rates, records)
    y = merge_heads(outputs * (scale or default_scale(q))).cast(query.dtype)
    states = [final] if history is None else [final, history.move_axis(2, 1)]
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
