"""Attention in which a query sees only some of the keys. The others are scored too, and then hidden."""

from __future__ import annotations

import math
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.types import BOOL, INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_at_least, check_rank
from tensorkiln.maths.recurrent import equal_parts
from tensorkiln.operators.microsoft.group_query import group_query_attention
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor, arange, as_size, constant, full, matmul, require, scatter, tabulate, where


def _dense_layouts(starts: Tensor, columns: Tensor) -> Tensor:
    """From compressed rows, the flags (layouts, blocks of queries, blocks of keys)."""
    check_rank(starts, 2, "block_row_indices")
    check_rank(columns, 2, "block_col_indices")
    layouts, blocks = starts.shape[0], as_size(starts.shape[1] - 1)
    columns = columns.conform((layouts, columns.shape[1]), "block_col_indices")
    ends = starts.cast(INT64).slice(1, 1, blocks).unsqueeze(1)
    rows = (ends <= arange(columns.shape[1], axis=1, rank=3)).cast(INT64).sum(2)
    return scatter(
        full((layouts, blocks, blocks), False, BOOL), full(rows.shape, True, BOOL), lambda at: (at[0], rows, columns)
    )


@contributed(
    "SparseAttention",
    "query:T key?:T value?:T past_key:T past_value:T block_row_indices:int32 block_col_indices:int32 "
    "total_sequence_length:int32 key_total_sequence_lengths:int32 cos_cache?:T sin_cache?:T "
    "-> output:T present_key:T present_value:T",
    hints={"scale": "float", "do_rotary": "int", "rotary_interleaved": "int"},
)
def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    starts: Tensor,
    columns: Tensor,
    longest: Tensor,
    counts: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    **options: Any,
) -> list[Tensor]:
    check_rank(query, 3, "the query")
    check_at_least("sparse_block_size", sparse_block_size, 1)
    layouts, (batch, length, _) = _dense_layouts(starts, columns), query.shape
    total, covered = as_size(longest.dim(), "total_sequence_length"), layouts.shape[1] * sparse_block_size
    require(dims.at_most(total, covered), "the layouts cover ", covered, " positions, not ", total)
    require(dims.less(0, layouts.shape[0]), "there is no layout")
    first = (stages.per_batch(counts.cast(INT64), batch, "the keys' lengths") - length) * (
        1 - dims.equal(total, length)
    )
    rows = (first + arange(length, axis=2, rank=4)) / sparse_block_size
    shape = (batch, num_heads, length, total)
    is_seen = layouts.at(shape, lambda at: (dims.mod(at[1], layouts.shape[0]), rows, at[3] // sparse_block_size))
    operands = query, key, value, past_key, past_value, counts - 1, longest, cos, sin, None
    bias = where(is_seen, 0, query.like(-math.inf))
    y, *present = group_query_attention(*operands, bias, num_heads=num_heads, kv_num_heads=kv_num_heads, **options)
    # The caches are updated in place, and so keep what lies past the new tokens.
    is_written = arange(past_key.shape[2], axis=2, rank=4) < first + length
    pairs = zip(present, (past_key, past_value), strict=True)
    return [y, *(where(is_written, new.conform(past.shape, "the updated cache"), past) for new, past in pairs)]


@contributed(
    "LongformerAttention", "input:T weight:T bias:T mask:T global_weight:T global_bias:T global:int32 -> output:T"
)
def longformer_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    mask: Tensor,
    global_weights: Tensor,
    global_bias: Tensor,
    flags: Tensor,
    *,
    num_heads: int,
    window: int,
) -> Tensor:
    check_rank(x, 3)
    batch, length, width = x.shape
    mask, is_global = mask.conform((batch, length), "the mask"), flags.conform((batch, length), "global") > 0

    def attend(weights: Tensor, bias: Tensor, is_seen: Tensor) -> Tensor:
        projected = add_bias(matmul(x, weights.conform((width, 3 * width), "the weights")), bias)
        query, key, value = (stages.split_heads(part, num_heads, "the input") for part in equal_parts(projected, 3))
        scores = stages.score(query, key, None) + mask.reshape((batch, 1, 1, length))
        return stages.merge_heads(stages.mix(stages.hide(scores, is_seen), key, value))

    is_near = abs(tabulate((length, length), lambda at: at[0] - at[1])) <= window
    near = attend(weights, bias, is_near | is_global.reshape((batch, 1, 1, length)))
    y = where(is_global.unsqueeze(2), attend(global_weights, global_bias, constant(True, BOOL)), near)
    return where(mask.unsqueeze(2) < 0, 0, y)
