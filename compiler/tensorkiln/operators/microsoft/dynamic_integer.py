"""Operators with 8-bit weights and float results, as ONNX Runtime's dynamic quantiser writes them."""

from __future__ import annotations

from typing import Any

from tensorkiln.composites import dequantise
from tensorkiln.diagnostics import InvalidError
from tensorkiln.maths.checks import check_rank, check_ranks
from tensorkiln.maths.quantisation import dequantise_whole
from tensorkiln.operators.microsoft.attention import MASK_FILTER, attend_to_self
from tensorkiln.operators.microsoft.layers import add_bias, embed_layer_normalisation
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.operators.quantised import linear
from tensorkiln.operators.quantised.products import matmul_integer, product_scale
from tensorkiln.operators.recurrent import lstm
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import Tensor


@contributed("MatMulIntegerToFloat", "A:A B:B a_scale:T b_scale:T a_zero_point?:A b_zero_point?:B bias?:T -> Y:T")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    return add_bias(sums.cast(a_scale.dtype) * product_scale(a, a_scale, b, b_scale), bias)


@contributed("DynamicQuantizeMatMul", "A:float B:B b_scale:float b_zero_point?:B bias?:float -> Y:float")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = linear.dynamic_quantize_linear(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@contributed(
    "QAttention",
    "input:A weight:B bias:T input_scale:T weight_scale:T mask_index?:int32 input_zero_point?:A weight_zero_point?:B "
    "past?:T -> output:T present?:T",
)
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = MASK_FILTER,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """Without `do_rotary` and shared buffers, which ONNX Runtime's own kernel passes over."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_to_self(projected, (), mask, past, None, num_heads, scale, unidirectional, mask_filter_value)


@contributed(
    "DynamicQuantizeLSTM",
    "X:float W:B R:B B?:float sequence_lens?:int32 initial_h?:float initial_c?:float P?:float "
    "W_scale:float W_zero_point:B R_scale:float R_zero_point:B -> Y?:float Y_h?:float Y_c?:float",
    like=("LSTM", 7),
)
def quantised_lstm(x: Tensor, w: Tensor, r: Tensor, *others: Tensor, node: Node, **options: Any) -> list[Tensor | None]:
    """The input and the state stay in float, where ONNX Runtime rounds them to 8 bits."""

    def weights(stored: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        check_rank(stored, 3, "the weights")
        check_ranks(scale, "a scale", 1, 2)
        zero = zero.conform(scale.shape, "a zero point")
        scale, zero = (each.reshape((*each.shape, *(1,) * (3 - each.rank))) for each in (scale, zero))
        return dequantise(stored.move_axis(1, 2), scale, zero)

    return lstm(x, weights(w, *others[5:7]), weights(r, *others[7:]), *others[:5], node=node, **options)


@contributed(
    "QEmbedLayerNormalization",
    "input_ids:int32 segment_ids?:int32 word_embedding_quant:A position_embedding_quant:A segment_embedding?:A "
    "gamma_quant:A beta_quant:A mask?:int32 word_embedding_scale:float position_embedding_scale:float "
    "segment_embedding_scale?:float gamma_scale:float beta_scale:float word_embedding_zero_point:A "
    "position_embedding_zero_point:A segment_embedding_zero_point?:A gamma_zero_point:A beta_zero_point:A "
    "-> layernorm_out:float mask_index_out:int32",
)
def quantised_embedding(ids: Tensor, segment_ids: Tensor | None, *others: Any, epsilon: float = 1e-12) -> list[Tensor]:
    stored, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]
    if (stored[2] is None) != (scales[2] is None):
        raise InvalidError("wrong-count", "segment_embedding and its scale must be given together")
    tables: list[Any] = [
        None if table is None else dequantise_whole(table, scale, zero)
        for table, scale, zero in zip(stored, scales, zeros, strict=True)
    ]
    return embed_layer_normalisation(ids, segment_ids, *[*tables, mask], epsilon=epsilon)[:2]
