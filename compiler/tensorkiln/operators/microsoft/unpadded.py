"""Encoders in packing mode, which leave out the padding of each sequence."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.types import INT32, INT64
from tensorkiln.maths.checks import check_rank, check_ranks, require_between
from tensorkiln.maths.ragged import Ragged
from tensorkiln.maths.scans import cumulative
from tensorkiln.operators.microsoft.attention import attend_to_self, multi_head_attention
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    check_indices,
    full,
    matmul,
    require,
    scatter,
    tabulate,
    take,
    where,
)


@contributed(
    "RemovePadding",
    "input:T sequence_token_count:int32 -> output:T token_offset:int32 cumulated_seq_len:int32 max_seq_len:int32",
    widens=False,
)
def remove_padding(x: Tensor, counts: Tensor) -> list[Tensor]:
    check_rank(x, 3)
    batch, length, width = x.shape
    counts = counts.conform((batch,), "sequence_token_count").cast(INT64)
    require_between(counts, length, "the count of tokens ")
    offsets, total = cumulative("add", counts, 0).pad([1], [0]), as_size(counts.sum().dim())
    place, before = (
        tabulate((batch, length), lambda at: at[0] * length + at[1]),
        offsets.slice(0, 0, batch).unsqueeze(1),
    )
    # The tokens come first, and then the padding, each in its order.
    counts, column = counts.unsqueeze(1), arange(length)
    rank = where(column < counts, before + column, place + total - before - counts)
    order = scatter(full((batch * length,), 0, INT64), place, lambda _: [rank])
    tokens = take(x.reshape((batch * length, width)), order.slice(0, 0, dims.minimum(total, order.count)), 0)
    return [tokens, *(each.cast(INT32) for each in (order.reshape(place.shape), offsets, counts.max().reshape((1,))))]


@contributed("RestorePadding", "input:T token_offset:int32 -> output:T", widens=False)
def restore_padding(x: Tensor, order: Tensor) -> Tensor:
    check_rank(x, 2)
    check_rank(order, 2, "token_offset")
    require(
        dims.at_most(x.shape[0], order.count), "token_offset ", order.shape, " lacks room for ", x.shape[0], " tokens"
    )
    places = check_indices(order.reshape((order.count,)).slice(0, 0, x.shape[0]), order.count, "the offset")
    rows = scatter(full((order.count, x.shape[1]), 0, x.dtype), x, lambda index: (places.unsqueeze(1), index[1]))
    return rows.reshape((*order.shape, x.shape[1]))


def _sequences(x: Tensor, order: Tensor, offsets: Tensor) -> Ragged:
    check_rank(order, 2, "token_offset")
    check_ranks(x, "the input", 2, 4)
    return Ragged(offsets.conform((order.shape[0] + 1,), "cumulative_sequence_length"), x.shape[0], order.shape[1])


@contributed(
    "PackedAttention",
    "input:T weights:T bias:T token_offset:int32 cumulative_sequence_length:int32 attention_bias?:T -> output:T",
)
def packed_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    order: Tensor,
    offsets: Tensor,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
) -> Tensor:
    ragged = _sequences(x, order, offsets)
    projected, options = ragged.padded(add_bias(matmul(x, weights), bias)), (num_heads, scale, 0, -math.inf)
    return ragged.packed(attend_to_self(projected, qkv_hidden_sizes, ragged.lengths, None, score_bias, *options)[0])


@contributed(
    "PackedMultiHeadAttention",
    "query:T key?:T value?:T bias?:T token_offset:int32 cumulative_sequence_length:int32 attention_bias?:T -> output:T",
    hints={"mask_filter_value": "float"},
)
def packed_multi_head_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    order: Tensor,
    offsets: Tensor,
    score_bias: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    scale: float = 0,
) -> Tensor:
    ragged = _sequences(query, order, offsets)
    key, value = (None if x is None else ragged.padded(x) for x in (key, value))
    operands = ragged.padded(query), key, value, bias, ragged.lengths, score_bias
    y = multi_head_attention(*operands, node=node, num_heads=num_heads, scale=scale, mask_filter_value=-math.inf)[0]
    return ragged.packed(y)
