"""The fused forms of attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_rank, check_ranks
from tensorkiln.maths.recurrent import equal_parts
from tensorkiln.operators.microsoft.caches import remember
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.rotary import rotate_from
from tensorkiln.operators.microsoft.schemas import contributed, declared_float
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import (
    Tensor,
    matmul,
    maximum,
    require,
    stack,
    tabulate,
    where,
)

MASK_FILTER = -10000.0


def _unmasked(mask: Tensor, scores: Tensor) -> Tensor:
    """A mask is a flag for each key, or for each query and key; or each sequence's end, and then perhaps its start.

    Megatron's, of rank 4, has flags for the longest sequence. Offsets that only a GPU reads may follow the ends.
    """
    batch, _, queries, keys = scores.shape
    check_ranks(mask, "the mask", 1, 2, 3, 4)
    if mask.rank == 4:
        is_whole = dims.at_most(keys, mask.shape[2]) * dims.at_most(keys, mask.shape[3]) * dims.at_most(queries, keys)
        require(is_whole, "the mask ", mask.shape, " does not cover ", keys, " keys")
        return mask.slice(2, keys - queries, queries).slice(3, 0, keys) > 0
    if mask.rank > 1:
        flags = mask.unsqueeze(1) if mask.rank == 2 else mask.conform((batch, queries, keys), "the mask")
        return flags.unsqueeze(1) > 0
    counts = batch, 2 * batch, 3 * batch + 2
    suits = dims.either(*(dims.equal(mask.count, count) for count in counts))
    require(suits, "a mask of rank 1 must have one of the lengths ", counts, ", not ", mask.count)
    end, start = (mask.cast(INT64).pad([0], [2 * batch - mask.count]).slice(0, at, batch) for at in (0, batch))
    start, positions = start * dims.equal(mask.count, 2 * batch), stages.key_positions(scores)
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
    if past is None:
        return stages.merge_heads(stages.mix(scores, key, value)), scores
    queries, keys = scores.shape[2:]
    # The last query sees every key, even if there are more new keys than queries.
    first = (
        past
        if past + queries == keys
        else tabulate((queries, 1), lambda at: past + keys * dims.equal(at[0] + 1, queries))
    )
    seen = stages.keep_band(scores, first, -1, 0)
    return stages.merge_heads(stages.mix(seen, key, value)), maximum(seen, float(np.finfo(np.float32).min))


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
    *,
    filled: Tensor | None = None,
    turned: int | None = None,
) -> list[Tensor]:
    """`projected` holds each token's query, key and value side by side. The cache is keys and values stacked.

    If it is given, the first `turned` elements of each query and key are rotated. 0 means all.
    """
    check_rank(projected, 3, "the projected input")
    widths: Shape = tuple(stated_widths) or (projected.shape[2] // 3,) * 3
    if len(widths) != 3 or min(stated_widths, default=1) < 1:
        raise InvalidError("bad-attribute", f"qkv_hidden_sizes must be three positive sizes, not {list(widths)}")
    projected = projected.conform((*projected.shape[:2], sum(widths)), "the projected input")
    query, key, value = (
        stages.split_heads(projected.slice(2, sum(widths[:part]), width), heads, "the projected input")
        for part, width in enumerate(widths)
    )
    past = None if past is None else past.conform((2, *past.shape[1:]), "past")
    if turned is not None:
        first = 0 if past is None else past.shape[-2] if filled is None else filled.dim()
        query, key = (rotate_from(x, first, turned or x.shape[3]) for x in (query, key))
    caches = [None if past is None else past.pick(0, part) for part in range(2)]
    (key, value), present = remember((key, value), caches, filled)
    earlier = key.shape[2] - query.shape[2] if is_causal else None
    y, _ = _attend(stages.score(query, key, scale or None), key, value, mask, score_bias, penalty, earlier)
    return [y, stack(present, 0)] if widths[1] == widths[2] else [y]


@contributed(
    "Attention",
    "input:T weights:T bias?:T mask_index?:int32 past?:T attention_bias?:T past_sequence_length?:int32 "
    "-> output:T present?:T",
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
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    if past_present_share_buffer and past_sequence_length is None:
        raise InvalidError("wrong-count", "past_present_share_buffer needs past_sequence_length")
    filled = past_sequence_length if past_present_share_buffer else None
    turned = rotary_embedding_dim if do_rotary else None
    projected = add_bias(matmul(x, weights), bias)
    options = num_heads, scale, unidirectional, mask_filter_value
    return attend_to_self(projected, qkv_hidden_sizes, mask, past, score_bias, *options, filled=filled, turned=turned)


def _unpack(packed: Tensor, count: int) -> list[Tensor]:
    """From (batch, positions, heads, count, size)."""
    batch, length, heads, _, size = packed.shape
    packed = packed.conform((batch, length, heads, count, size), "the packed input")
    return [packed.pick(3, part).reshape((batch, length, heads * size)) for part in range(count)]


@contributed(
    "MultiHeadAttention",
    "query:T key?:T value?:T bias?:T key_padding_mask?:int32 attention_bias?:T past_key?:T past_value?:T "
    "past_sequence_length?:int32 cache_indirection?:int32 -> output:T present_key?:T present_value?:T qk?:V",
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
    node: Node,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = MASK_FILTER,
) -> list[Tensor]:
    """Keys and values that are already split into heads take no bias.

    With `unidirectional` the last query, and so a single one, sees every key, as in ONNX Runtime.
    """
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
    new = key.shape[2]
    (key, value), present = remember((key, value), (past_key, past_value), past_sequence_length, cache_indirection)
    earlier = key.shape[2] - new if unidirectional else None
    scores = stages.score(query, key, scale or None)
    y, scores = _attend(scores, key, value, mask, score_bias, mask_filter_value, earlier)
    return [y, *present, scores.cast(declared_float(node, 3))]


@contributed(
    "DecoderMaskedMultiHeadAttention",
    "query:T key?:T value?:T mask_index?:int32 attention_bias?:T past_key?:T past_value?:T past_sequence_length?:int32 "
    "beam_width?:int32 cache_indirection?:int32 bias?:T -> output:T present_key?:T present_value?:T qk?:V",
    hints={"output_qk": "int"},
)
def masked_decoder_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    filled: Tensor | None = None,
    beam_width: Tensor | None = None,
    sources: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = MASK_FILTER,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """The keys' cache has the plain layout of ONNX Runtime's CPU provider."""
    check_rank(query, 3, "the query")
    if key is None and value is None:
        query, key, value = equal_parts(query.conform((*query.shape[:2], query.shape[2] // 3 * 3), "the query"), 3)
    if past_key is not None and past_present_share_buffer and filled is None:
        raise InvalidError("wrong-count", "past_present_share_buffer needs past_sequence_length")
    if beam_width is not None and past_key is not None and sources is None:
        require(dims.at_most(beam_width.dim(), 1), "several beams need cache_indirection")
    caches = past_key, past_value, filled if past_present_share_buffer else None, sources
    options: dict[str, Any] = {"num_heads": num_heads, "scale": scale, "mask_filter_value": mask_filter_value}
    return multi_head_attention(query, key, value, bias, mask, score_bias, *caches, node=node, **options)
