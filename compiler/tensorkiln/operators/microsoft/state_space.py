"""The layers of Mamba and of gated delta networks, which carry a state of fixed size from one run to the next."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.activations import sigmoid, softplus
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank, check_ranks
from tensorkiln.maths.linear_attention import recur_linearly
from tensorkiln.maths.ragged import Ragged, runs_from
from tensorkiln.operators.attention.state_space import causal_conv_with_state, check_update_rule
from tensorkiln.operators.microsoft.schemas import contributed, declared_float, refuse
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import Tensor, arange, as_size, concat, exp, full, minimum, replace_at, sqrt, where

_L2_EPSILON = 1e-12


def _latest(states: Tensor, window: int) -> Tensor:
    """The last `window` along the first axis, after zeros if there are fewer."""
    rest = (0,) * (states.rank - 1)
    return states.pad((window - states.shape[0], *rest), (0, *rest))


def _from_window(past: Tensor | None, window: int) -> Tensor | None:
    check_at_least("state_window", window, 0)
    return (
        past
        if past is None or not window
        else past.conform((window, *past.shape[1:]), "past_state").pick(0, window - 1)
    )


def captured(x: Tensor, counts: Tensor | None, lengths: Tensor, capacity: int, fill: int = 0) -> Tensor:
    """From (batch, tokens, ...), the first `counts` of each sequence, in room for `capacity`."""
    check_at_least("state_update_capacity", capacity, 0)
    if (counts is None) != (capacity == 0):
        raise InvalidError("wrong-count", "capture_count must be given just if there is a state_update_capacity")
    most = lengths if counts is None else minimum(counts.conform(lengths.shape, "capture_count").cast(INT64), lengths)
    room = x.pad((0,) * x.rank, replace_at((0,) * x.rank, 1, capacity - x.shape[1]))
    return where(arange(capacity, axis=1, rank=x.rank) < most.reshape((x.shape[0], *(1,) * (x.rank - 1))), room, fill)


@contributed(
    "LinearAttention",
    "query:T key:T value:T past_state?:V decay?:T beta?:T -> output:T present_state:V",
    hints={"chunk_size": "int"},
)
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
    scale: float = 0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    check_update_rule(update_rule, decay, rate)
    q, v = stages.split_heads(query, q_num_heads, "query"), stages.split_heads(value, kv_num_heads, "value")
    check_rank(key, 3, "key")
    k = stages.split_heads(key, key.shape[2] // dims.maximum(q.shape[3], 1), "key")
    kept = None if decay is None else stages.split_heads(exp(decay), kv_num_heads, "decay")
    rates = None if rate is None else rate.broadcast_to((*query.shape[:2], kv_num_heads)).move_axis(2, 1)
    y, final, history = recur_linearly(
        q, k, v, _from_window(past, state_window), kept, rates, "states" * bool(state_window)
    )
    state = final if history is None else _latest(history.move_axis(2, 0), state_window)
    return [
        stages.merge_heads(y * (scale or stages.default_scale(q))),
        state.cast(declared_float(node, 1)) if past is None else state,
    ]


@contributed("LinearAttentionGate", "a:T dt_bias:float decay_scale:float b?:T -> decay:T beta?:T")
def linear_attention_gate(a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None) -> list[Tensor | None]:
    bias, scale = bias.conform(a.shape[-1:], "dt_bias"), scale.conform(a.shape[-1:], "decay_scale")
    return [scale * softplus(a + bias), None if b is None else sigmoid(b)]


def _separate(query: Tensor, key: Tensor | None, value: Tensor | None, past: Tensor | None) -> list[Tensor]:
    """Each as (*tokens, heads, size)."""
    if key is not None and value is not None:
        check_ranks(query, "the query", 3, 4)
        return [
            query,
            key.conform(query.shape, "the key"),
            value.conform((*query.shape[:-2], *value.shape[-2:]), "the value"),
        ]
    if key is not None or value is not None or past is None:
        raise InvalidError("wrong-count", "give the key and the value, or neither of them and initial_state")
    check_ranks(query, "the packed input", 2, 3)
    check_rank(past, 4, "initial_state")
    (*tokens, width), (_, heads, size, depth) = query.shape, past.shape
    half = as_size(width - heads * size, "the width of the query and the key") // 2
    query = query.conform((*tokens, 2 * half + heads * size), "the packed input")
    parts = [query.slice(-1, at, half).reshape((*tokens, half // dims.maximum(depth, 1), depth)) for at in (0, half)]
    return [*parts, query.slice(-1, 2 * half, heads * size).reshape((*tokens, heads, size))]


def _log_decay(decay: Tensor, gain: Tensor | None, bias: Tensor | None, activation: str, lowest: float) -> Tensor:
    """`decay` is (tokens, heads, 1 or the size of a key)."""
    check_choice("gate_activation", activation, ("none", "softplus", "qwen", "sigmoid", "kda"))
    if activation == "none":
        return decay
    if gain is None or bias is None:
        raise InvalidError("wrong-count", f"the gate '{activation}' needs a_log and dt_bias")
    heads = decay.shape[1]
    gain = exp(gain.conform((heads,), "a_log")).unsqueeze(1)
    shifted = decay + bias.reshape((heads, bias.count // dims.maximum(heads, 1))).broadcast_to(decay.shape)
    return -gain * softplus(shifted) if activation in ("softplus", "qwen") else sigmoid(gain * shifted) * lowest


@contributed(
    "GatedDeltaNet",
    "query:T key?:T value?:T cu_seqlens?:int32 decay?:V beta?:V initial_state?:float a_log?:float dt_bias?:float "
    "capture_count?:int32 state_update_active?:int32 -> output:T final_state?:float state_update?:float",
    hints={"chunk_size": "int"},
)
def gated_delta_net(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    offsets: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    past: Tensor | None = None,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    is_capturing: Tensor | None = None,
    *,
    update_rule: str = "gated_delta",
    gate_activation: str = "none",
    gate_lower_bound: float = -5,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    scale: float = 0,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    check_update_rule(update_rule, decay, rate)
    check_choice("beta_activation", beta_activation, ("none", "sigmoid"))
    q, k, v = _separate(query, key, value, past)
    (*tokens, heads, _), shape = v.shape, v.shape
    total = dims.product(tokens)
    if qk_l2_norm:
        q, k = (x / sqrt((x * x).sum(-1, keepdims=True) + _L2_EPSILON) for x in (q, k))
    if past is not None:
        check_rank(past, 4, "initial_state")
    ragged = None if offsets is None else Ragged(offsets, total)
    if ragged is not None:
        batch, length = ragged.batch, ragged.longest
    elif len(tokens) == 2:
        batch, length = tokens
    elif past is not None:
        batch, length = past.shape[0], total // dims.maximum(past.shape[0], 1)
    else:
        raise InvalidError("wrong-count", "without cu_seqlens, initial_state must tell the number of sequences")

    def by_head(x: Tensor) -> Tensor:
        """Padding has no key and no decay, and so leaves the state alone."""
        x = x.reshape((batch, length, *x.shape[-2:])) if ragged is None else ragged.padded(x)
        return x.move_axis(2, 1)

    if decay is None:
        kept = full((batch, heads, length, 1), 1, F32)
    else:
        decay = decay.reshape((total, heads, decay.shape[-1] if decay.rank > len(tokens) + 1 else 1))
        kept = exp(by_head(_log_decay(decay, gain, bias, gate_activation, gate_lower_bound)))
    if rate is not None:
        rate = by_head((sigmoid(rate) if beta_activation == "sigmoid" else rate).reshape((total, heads, 1))).pick(3, 0)
    q, k, v = map(by_head, (q, k, v))
    initial, records = None if past is None else past.move_axis(3, 2), "updates" * bool(state_update_capacity)
    y, final, updates = recur_linearly(q, k, v, initial, kept, rate, records)
    y = (y * (scale or stages.default_scale(q))).move_axis(1, 2)
    results = [(y if ragged is None else ragged.packed(y)).reshape(shape), final.move_axis(3, 2)]
    if updates is None:
        return [*results, full((batch, 0), 0, F32)]
    lengths = full((batch,), length, INT64) if ragged is None else ragged.lengths
    lengths = lengths if is_capturing is None else where(is_capturing.scalar().equal(0), 0, lengths)
    parts = [captured(x.move_axis(1, 2), capture_count, lengths, state_update_capacity) for x in (kept, k, updates)]
    return [*results, concat([part.reshape((batch, dims.product(part.shape[1:]))) for part in parts], 1)]


@contributed(
    "CausalConvWithState", "input:T weight:T bias?:T past_state?:T -> output:T present_state:T state_update?:T"
)
def causal_convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
    ndim: int = 1,
    state_update_capacity: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
) -> list[Tensor]:
    """Along one axis, and without the attributes that only ONNX Runtime's CUDA kernel has."""
    refuse(ndim=ndim != 1, state_update_capacity=state_update_capacity, state_length=state_length)
    refuse(state_channels_last=state_channels_last not in (-1, channels_last))
    refuse(input_channel_offset=input_channel_offset, input_channels=input_channels)
    check_rank(x, 3, or_more=bool(channels_last))
    features = x.shape[2:]

    def planar(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:2], dims.product(features))).move_axis(2, 1) if channels_last else x

    def as_given(y: Tensor) -> Tensor:
        return y.move_axis(-1, -2).reshape((*y.shape[:-2], y.shape[-1], *features)) if channels_last else y

    x, past = planar(x), _from_window(past, state_window)
    past = None if past is None else planar(past)
    y, state = causal_conv_with_state(x, weights, bias, past, activation=activation, dilation=dilation)
    if state_window:
        samples = concat([full(state.shape, 0, x.dtype) if past is None else past, x], 2)
        state = _latest(samples.at((x.shape[2], *state.shape), lambda at: (*at[1:3], at[0] + 1 + at[3])), state_window)
    return [as_given(y), as_given(state)]


@contributed(
    "VarlenCausalConvWithState",
    "input:T weight:T cumulative_sequence_length:int32 bias?:T initial_state:T capture_count?:int32 kernel_delta?:T "
    "previous_mask?:T -> output:T final_state:T state_update?:T",
    hints={"delta_offset": "int", "group_size": "int"},
)
def ragged_causal_convolution(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    past: Tensor,
    capture_count: Tensor | None = None,
    kernel_delta: Tensor | None = None,
    previous_mask: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    """Without `kernel_delta`, which only ONNX Runtime's CUDA kernel has."""
    refuse(kernel_delta=kernel_delta, previous_mask=previous_mask)
    check_rank(x, 2)
    ragged = Ragged(offsets, x.shape[0])
    padded = ragged.padded(x)
    y, _ = causal_conv_with_state(padded.move_axis(2, 1), weights, bias, past, activation=activation, dilation=dilation)
    final = runs_from(concat([past.move_axis(1, 2), padded], 1), ragged.lengths, past.shape[2]).move_axis(2, 1)
    return [
        ragged.packed(y.move_axis(1, 2)),
        final,
        captured(padded, capture_count, ragged.lengths, state_update_capacity),
    ]
