"""The fused forms of attention."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_rank, check_ranks
from tensorkiln.operators.attention.rotary import rotate
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.primitives import Tensor, arange, matmul, require, stack, where

MASK_FILTER = -10000.0


def _unmasked(mask: Tensor, scores: Tensor) -> Tensor:
    """A mask is a flag for each key, or for each query and key; or each sequence's end, and then perhaps its start."""
    batch, _, queries, keys = scores.shape
    check_ranks(mask, "the mask", 1, 2, 3)
    if mask.rank > 1:
        flags = mask.unsqueeze(1) if mask.rank == 2 else mask.conform((batch, queries, keys), "the mask")
        return flags.unsqueeze(1) > 0
    suits = dims.either(dims.equal(mask.count, batch), dims.equal(mask.count, 2 * batch))
    require(suits, "a mask of rank 1 must hold ", batch, " or ", 2 * batch, " positions, not ", mask.count)
    end, start = (mask.cast(INT64).pad([0], [2 * batch - mask.count]).slice(0, at, batch) for at in (0, batch))
    positions = stages.key_positions(scores)
    return (positions >= start.reshape((batch, 1, 1, 1))) & (positions < end.reshape((batch, 1, 1, 1)))


def _attend(
    scores: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    penalty: float,
    past: Dim | None,
) -> tuple[Tensor, Tensor]:
    """The output and the final scores. It is causal if it is told how many keys are `past`."""
    if bias is not None:
        scores = scores + bias.broadcast_to(scores.shape)
    if mask is not None:
        scores = scores + where(_unmasked(mask, scores), 0, scores.like(penalty)).broadcast_to(scores.shape)
    scores = scores if past is None else stages.keep_band(scores, past, -1, 0)
    return stages.merge_heads(stages.mix(scores, key, value)), scores


def attend_to_self(
    projected: Tensor,
    stated_widths: Sequence[int],
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    heads: int,
    scale: float,
    is_causal: int,
    penalty: float,
) -> list[Tensor]:
    """`projected` holds each token's query, key and value side by side. The cache is keys and values stacked."""
    check_rank(projected, 3, "the projected input")
    widths: Shape = tuple(stated_widths) or (projected.shape[2] // 3,) * 3
    if len(widths) != 3 or min(stated_widths, default=1) < 1:
        raise InvalidError("bad-attribute", f"qkv_hidden_sizes must be three positive sizes, not {list(widths)}")
    projected = projected.conform((*projected.shape[:2], sum(widths)), "the projected input")
    query, key, value = (
        stages.split_heads(projected.slice(2, sum(widths[:part]), width), heads, "the projected input")
        for part, width in enumerate(widths)
    )
    if past is not None:
        past = past.conform((2, *past.shape[1:]), "past")
        key, value = stages.extend_cache(past.pick(0, 0), past.pick(0, 1), key, value)
    earlier = key.shape[2] - query.shape[2] if is_causal else None
    y, _ = _attend(stages.score(query, key, scale or None), key, value, mask, score_bias, penalty, earlier)
    return [y, stack([key, value], 0)] if widths[1] == widths[2] else [y]


@contributed(
    "Attention",
    "input:T weights:T bias?:T mask_index?:int32 past?:T attention_bias?:T past_sequence_length?:int32 "
    "-> output:T present?:T",
    hints={"rotary_embedding_dim": "int"},
)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = MASK_FILTER,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """Without `do_rotary` and shared buffers, which only ONNX Runtime's GPU kernels have."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = add_bias(matmul(x, weights), bias)
    options = num_heads, scale, unidirectional, mask_filter_value
    return attend_to_self(projected, qkv_hidden_sizes, mask, past, score_bias, *options)


def _unpack(packed: Tensor, count: int) -> list[Tensor]:
    """From (batch, positions, heads, count, size)."""
    batch, length, heads, _, size = packed.shape
    packed = packed.conform((batch, length, heads, count, size), "the packed input")
    return [packed.pick(3, part).reshape((batch, length, heads * size)) for part in range(count)]


@contributed(
    "MultiHeadAttention",
    "query:T key?:T value?:T bias?:T key_padding_mask?:int32 attention_bias?:T past_key?:T past_value?:T "
    "past_sequence_length?:int32 cache_indirection?:int32 -> output:T present_key?:T present_value?:T qk?:T",
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = MASK_FILTER,
) -> list[Tensor]:
    """Without shared buffers and beams. Keys and values that are already split into heads take no bias."""
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if query.rank == 5:
        query, key, value = _unpack(query, 3)
    elif key is not None and key.rank == 5:
        key, value = _unpack(key, 2)
    if key is None or value is None:
        raise InvalidError("wrong-count", "the key and the value are required, unless they are packed")
    check_rank(query, 3, "the query")
    width = query.shape[2]

    def as_heads(x: Tensor, part: int, what: str) -> Tensor:
        check_ranks(x, what, 3, 4)
        if x.rank == 3 and bias is not None:
            end = part * width + x.shape[2]
            require(dims.at_most(end, bias.count) * (bias.rank == 1), "the bias ", bias.shape, f" is short of {what}")
            x = x + bias.slice(0, part * width, x.shape[2])
        return x if x.rank == 4 else stages.split_heads(x, num_heads, what)

    query, key, value = as_heads(query, 0, "the query"), as_heads(key, 1, "the key"), as_heads(value, 2, "the value")
    key, value = stages.extend_cache(past_key, past_value, key, value)
    earlier = (0 if past_key is None else past_key.shape[2]) if unidirectional else None
    scores = stages.score(query, key, scale or None)
    y, scores = _attend(scores, key, value, mask, score_bias, mask_filter_value, earlier)
    return [y, key, value, scores]


@contributed(
    "RotaryEmbedding", "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T", hints={"scale": "float"}
)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> Tensor:
    """A scalar or a vector of one position gives that of the first token."""
    refuse(is_packed_batching=is_packed_batching)
    check_ranks(x, "the input", 3, 4)
    check_rank(cos, 2, "cos_cache")
    if x.rank == 3 and not num_heads:
        require(dims.less(0, cos.shape[1]), "cos_cache is empty")
    heads = x if x.rank == 4 else stages.split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]), "the input")
    if rotary_embedding_dim:
        pairs = rotary_embedding_dim // 2
        require(dims.at_most(pairs, cos.shape[1]), "the caches have ", cos.shape[1], f" columns, and need {pairs}")
        cos, sin = cos.slice(1, 0, pairs), sin.conform(cos.shape, "sin_cache").slice(1, 0, pairs)
    positions = positions.scalar() + arange(heads.shape[2]) if positions.rank < 2 else positions
    y = rotate(heads, cos, sin, positions, interleaved)
    return y if x.rank == 4 else stages.merge_heads(y)
