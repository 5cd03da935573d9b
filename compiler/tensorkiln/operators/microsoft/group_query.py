"""GroupQueryAttention: a decoder's attention, with rotation, and a cache that each sequence fills to its own length."""

from __future__ import annotations

from tensorkiln.composites import write_at
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_choice, check_rank, require_between
from tensorkiln.operators.attention.rotary import rotate
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.operators.normalisation import rms_normalisation
from tensorkiln.primitives import Tensor, arange, as_size, full, minimum, require


def _as_heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, groups: int) -> list[Tensor]:
    if key is not None and value is not None:
        parts = (query, heads, "the query"), (key, groups, "the key"), (value, groups, "the value")
        return [stages.split_heads(*part) for part in parts]
    if key is not None or value is not None:
        raise InvalidError("wrong-count", "the key and the value must be given together")
    packed = stages.split_heads(query, heads + 2 * groups if min(heads, groups) > 0 else 0, "the packed input")
    return [packed.slice(1, 0, heads), packed.slice(1, heads, groups), packed.slice(1, heads + groups, groups)]


def _append(past: Tensor | None, new: Tensor, first: Tensor, total: Dim) -> Tensor:
    """A cache with room for `total`: what `past` holds before position `first`, then `new`, then zeros."""
    batch, heads, _, size = new.shape
    past = full((batch, heads, 0, size), 0, new.dtype) if past is None else past
    check_rank(past, 4, "the cache")
    past = past.conform((batch, heads, past.shape[2], size), "the cache")
    return write_at(past, new, 2, first, dims.maximum(total - past.shape[2], 0))


@contributed(
    "GroupQueryAttention",
    "query:T key?:T value?:T past_key?:T past_value?:T seqlens_k:int32 total_sequence_length:int32 cos_cache?:T "
    "sin_cache?:T position_ids?:int64 attention_bias?:T head_sink?:T k_scale?:float v_scale?:float q_norm_weight?:T "
    "k_norm_weight?:T query_seqlens?:int32 -> output:T present_key?:T present_value?:T output_qk?:T",
    hints={"kv_cache_bit_width": "int", "k_quant_type": "str", "v_quant_type": "str"},
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    longest: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    sliding_window_cache: int = 0,
) -> list[Tensor]:
    """Without quantised or sliding caches. With empty keys and values it reads a cache that another layer filled."""
    refuse(k_scale=k_scale, v_scale=v_scale, sliding_window_cache=sliding_window_cache)
    check_choice("qk_output", qk_output, range(3))
    query, key, value = _as_heads(query, key, value, num_heads, kv_num_heads)
    if query_gain is not None and key_gain is not None:
        query = rms_normalisation(query, query_gain, axis=-1, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = rms_normalisation(key, key_gain, axis=-1, epsilon=k_norm_epsilon or qk_norm_epsilon)
    batch, heads, length, _ = query.shape
    new, has_none = key.shape[2], dims.equal(key.shape[2], 0)
    agree = dims.either(dims.equal(new, length), has_none) * dims.equal(value.shape[2], new)
    require(agree, "there are ", length, " queries, but ", new, " new keys and ", value.shape[2], " new values")
    total = as_size(longest.dim(), "total_sequence_length")
    counts = stages.per_batch(last_positions.cast(INT64) + 1, batch, "seqlens_k")
    # A prompt starts at 0, and may be padded at its end. Later tokens end where their sequence does.
    first = (counts - length) * (1 - dims.equal(total, length))
    if query_seqlens is not None:
        require_between(query_seqlens, length, "the count of new tokens ")
        first = counts - stages.per_batch(query_seqlens.cast(INT64), batch, "query_seqlens")
    misfits = (first < 0) | (counts < 1) | (counts > total)
    require(1 - misfits.max().dim(), "seqlens_k does not suit ", length, " new tokens in a total of ", total)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidError("wrong-count", "do_rotary needs cos_cache and sin_cache")
        if positions is None:
            # Padding after the new tokens may lie past the end of the tables.
            positions = minimum(first.reshape((batch, 1)) + arange(length), total - 1)
        query = rotate(query, cos, sin, positions, rotary_interleaved)
        if new != length and positions.rank == 2:
            positions = positions.slice(1, 0, dims.minimum(new, positions.shape[1]))
        key = rotate(key, cos, sin, positions, rotary_interleaved)
    held = first if new == length else first + (counts - first) * has_none
    present = [_append(past, part, held, total) for past, part in ((past_key, key), (past_value, value))]
    key, value = (cache.slice(2, 0, total) for cache in present)
    scores = stages.cap(stages.score(query, key, scale or None), softcap)
    scores = scores if bias is None else scores + bias.broadcast_to(scores.shape)
    seen = stages.hide(scores, stages.key_positions(scores) < counts)
    seen = stages.keep_band(seen, first, local_window_size - 1, 0 if causal else -1)
    sink = None if sinks is None else sinks.conform((heads,), "head_sink").reshape((heads, 1, 1))
    sink = scores.like(0) if sink is None and smooth_softmax == 1 else sink
    shown = [stages.probabilities(seen, sink)] if qk_output == 2 else [scores] * qk_output
    return [stages.merge_heads(stages.mix(seen, key, value, sink)), *present, *shown]
