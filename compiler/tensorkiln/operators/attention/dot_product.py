"""Scaled dot-product attention."""

from __future__ import annotations

import math

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BF16, BOOL, F16, F32, F64, DType
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.registry import Node, Subgraph, operator
from tensorkiln.primitives import Tensor, require


def _softmax_type(code: int | None, default: DType) -> DType:
    dtype = read_dtype(code) if code else default
    if dtype not in (F16, BF16, F32, F64):
        raise InvalidError("bad-attribute", f"softmax_precision cannot be {dtype}")
    return dtype


def _probabilities_in(dtype: DType, scores: Tensor) -> Tensor:
    return stages.probabilities(scores.cast(F64 if dtype is F64 else F32))


def _apply_mask(scores: Tensor, mask: Tensor, *, may_be_short: bool) -> Tensor:
    mask = mask if mask.dtype is BOOL else mask.cast(scores.dtype)
    if may_be_short and mask.rank:
        missing, others = scores.shape[3] - mask.shape[-1], (0,) * (mask.rank - 1)
        require(dims.at_most(0, missing), "the mask ", mask.shape, " is longer than the ", scores.shape[3], " keys")
        mask = mask.pad((*others, 0), (*others, missing), 0 if mask.dtype is BOOL else -math.inf)
    return stages.hide(scores, mask) if mask.dtype is BOOL else scores + mask.broadcast_to(scores.shape)


@operator("Attention", since=23)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    node: Node,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    """The softmax is taken in float at least, whatever `softmax_precision` allows."""
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    if min(left_window_size, right_window_size) < -1:
        raise InvalidError("bad-attribute", f"a window size cannot be {min(left_window_size, right_window_size)}")
    if key_counts is not None and past_key is not None:
        raise InvalidError("wrong-count", "nonpad_kv_seqlen cannot be given together with past_key")
    if is_packed := query.rank == 3:
        query = stages.split_heads(query, q_num_heads, "Q")
        key, value = stages.split_heads(key, kv_num_heads, "K"), stages.split_heads(value, kv_num_heads, "V")
    key, value = stages.extend_cache(past_key, past_value, key, value)
    raw = stages.score(query, key, scale)
    masked = capped = stages.cap(raw, softcap)
    if mask is not None:
        masked = _apply_mask(masked, mask, may_be_short=node.opset >= 24)
    first: Tensor | Dim = 0 if past_key is None else past_key.shape[2]
    if key_counts is not None:
        key_counts = stages.per_batch(key_counts, query.shape[0], "nonpad_kv_seqlen")
        masked, first = stages.hide(masked, stages.key_positions(raw) < key_counts), key_counts - query.shape[2]
    masked = stages.keep_band(masked, first, left_window_size, 0 if is_causal else right_window_size)
    dtype = _softmax_type(softmax_precision, raw.dtype)
    weights = _probabilities_in(dtype, masked).cast(raw.dtype)
    is_whole = (dtype is F64) == (raw.dtype is F64) and not (qk_matmul_output_mode == 3 and any(node.wanted[3:]))
    y = (
        stages.mix(masked, key, value.cast(raw.dtype))
        if is_whole
        else stages.mix_by(weights, key, value.cast(raw.dtype))
    )
    return [
        stages.merge_heads(y) if is_packed else y,
        key,
        value,
        (raw, capped, masked, weights)[qk_matmul_output_mode],
    ]


def _modify(x: Tensor, modifier: Subgraph | None, dtype: DType, name: str) -> Tensor:
    if modifier is None:
        return x
    results = modifier(x.cast(dtype))
    if len(results) != 1 or not isinstance(results[0], Tensor) or results[0].dtype is not dtype:
        raise InvalidError("type-mismatch", f"{name} must give one tensor of {dtype}")
    return results[0].conform(x.shape, f"the result of {name}").cast(x.dtype)


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
) -> Tensor:
    """A query whose every score is minus infinity gives zeros."""
    dtype = _softmax_type(softmax_precision, query.dtype)
    scores = _modify(stages.score(query, key, scale), score_mod, dtype, "score_mod")
    weights = _modify(_probabilities_in(dtype, scores), prob_mod, dtype, "prob_mod")
    return stages.mix_by(weights.cast(value.dtype), key, value)
