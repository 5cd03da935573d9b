"""What T5 and its kin add to the scores of attention, by the distance between two tokens."""

from __future__ import annotations

from tensorkiln.ir.types import F32, INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.activations import sigmoid
from tensorkiln.maths.checks import check_at_least, check_rank, requested_shape
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.microsoft.unpadded import restore_padding
from tensorkiln.primitives import Tensor, constant, log, matmul, maximum, minimum, tabulate, take, where


@contributed("RelativePositionBias", "bias_table:T query_length:int64 key_length:int64 -> output:T", widens=False)
def relative_position_bias(
    table: Tensor, queries: Tensor, keys: Tensor, *, max_distance: int, is_bidirectional: int = 0
) -> Tensor:
    """The table is declared as (buckets, heads), and holds each head's buckets in a row."""
    check_rank(table, 2, "bias_table")
    check_at_least("max_distance", max_distance, 1)
    (buckets, heads), shape = table.shape, requested_shape((queries.dim(), keys.dim()))
    ahead, each_way = tabulate(shape, lambda at: at[1] - at[0]), buckets // 2 if is_bidirectional else buckets
    distance, exact = abs(ahead) if is_bidirectional else maximum(-ahead, 0), each_way // 2
    growth = log(maximum(distance, exact).cast(F32) / exact) / log(max_distance / constant(exact, F32))
    bucket = where(distance < exact, distance, minimum((growth * (each_way - exact)).cast(INT64) + exact, each_way - 1))
    bucket = where(ahead > 0, bucket + each_way, bucket) if is_bidirectional else bucket
    return take(table.reshape((1, heads, buckets)), bucket, 2)


@contributed(
    "GatedRelativePositionBias",
    "query_layer:T query_bias:T rel_pos:T weight:T bias:T eco_a:T token_offset?:int32 -> output:T",
)
def gated_relative_position_bias(
    query: Tensor,
    query_bias: Tensor,
    distances: Tensor,
    weights: Tensor,
    bias: Tensor,
    gain: Tensor,
    order: Tensor | None = None,
    *,
    num_heads: int,
) -> Tensor:
    query = add_bias(query, query_bias)
    query = stages.split_heads(query if order is None else restore_padding(query, order), num_heads, "query_layer")
    sums = add_bias(matmul(query, weights), bias)
    gates = sigmoid(sums.reshape((*query.shape[:3], 2, sums.shape[3] // 2)).sum(4))
    update, reset = gates.slice(3, 0, 1), gates.slice(3, 1, 1)
    return (update * (reset * gain.conform((1, num_heads, 1, 1), "eco_a") - 1) + 2) * distances
