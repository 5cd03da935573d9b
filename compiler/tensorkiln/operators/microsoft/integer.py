"""Operators on 8-bit tensors, as ONNX Runtime's static and dynamic quantisers write them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32
from tensorkiln.operators.activations import leaky_relu, sigmoid
from tensorkiln.operators.arguments import check_rank
from tensorkiln.operators.microsoft.attention import MASK_FILTER, attend_to_self
from tensorkiln.operators.microsoft.layers import add_bias
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.operators.pooling import average_pool
from tensorkiln.operators.quantised import linear
from tensorkiln.operators.quantised.products import matmul_integer, product_scale
from tensorkiln.operators.softmax import softmax
from tensorkiln.primitives import Tensor, concat

_UNARY = "X:A X_scale:float X_zero_point?:A Y_scale:float Y_zero_point?:A -> Y:A"
_BINARY = "A:A A_scale:float A_zero_point?:A B:A B_scale:float B_zero_point?:A C_scale:float C_zero_point?:A -> C:A"


@contributed("QuantizeLinear", "x:T y_scale:T y_zero_point?:Stored -> y:Stored")
def quantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return linear.quantize_linear(x, scale, zero, axis=axis)


@contributed("DequantizeLinear", "x:Stored x_scale:T x_zero_point?:Stored -> y:T")
def dequantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return linear.dequantize_linear(x, scale, zero, axis=axis)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return linear.dequantise(x, scale.scalar().cast(F32), None if zero is None else zero.scalar())


def _stored_like(model: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return linear.store(y / scale.scalar(), None if zero is None else zero.scalar(), model.dtype)


def _through(function: Callable[[Tensor], Tensor], x: Tensor, scale: Tensor, zero: Tensor, *result: Tensor) -> Tensor:
    return _stored_like(x, function(_real(x, scale, zero)), *result)


@contributed("QLinearAdd", _BINARY)
def qlinear_add(*operands: Tensor) -> Tensor:
    return _stored_like(operands[0], _real(*operands[:3]) + _real(*operands[3:6]), *operands[6:])


@contributed("QLinearMul", _BINARY)
def qlinear_mul(*operands: Tensor) -> Tensor:
    return _stored_like(operands[0], _real(*operands[:3]) * _real(*operands[3:6]), *operands[6:])


@contributed("QLinearSigmoid", _UNARY)
def qlinear_sigmoid(*operands: Tensor) -> Tensor:
    return _through(sigmoid, *operands)


@contributed("QLinearLeakyRelu", _UNARY)
def qlinear_leaky_relu(*operands: Tensor, alpha: float = 0.01) -> Tensor:
    return _through(lambda x: leaky_relu(x, alpha=alpha), *operands)


@contributed("QLinearSoftmax", _UNARY)
def qlinear_softmax(*operands: Tensor, opset: int, axis: int = -1) -> Tensor:
    def over_axes(x: Tensor) -> Tensor:
        rows = x if opset >= 13 else x.reshape((*x.shape[: x.axis(axis)], dims.product(x.shape[axis:])))
        return softmax(rows, axis=x.axis(axis)).reshape(x.shape)

    return _through(over_axes, *operands)


@contributed("QLinearGlobalAveragePool", _UNARY)
def qlinear_global_average_pool(*operands: Tensor, channels_last: int = 0) -> Tensor:
    return _through(
        lambda x: x.mean(range(x.rank)[slice(1, -1) if channels_last else slice(2, None)], keepdims=True), *operands
    )


@contributed("QLinearAveragePool", _UNARY)
def qlinear_average_pool(
    *operands: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    channels_last: int = 0,
) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        channels = -1 if channels_last else 1
        return average_pool(
            x.move_axis(channels, 1),
            auto_pad=auto_pad,
            kernel_shape=kernel_shape,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        ).move_axis(1, channels)

    return _through(pool, *operands)


@contributed("QLinearConcat", "Y_scale:float Y_zero_point:A inputs*:Any -> Y:A")
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3 or any(operand is None for operand in triples):
        raise InvalidError("wrong-count", "each tensor to join must come with its scale and its zero point")
    parts = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return concat([_stored_like(zero, part, scale, zero) for part in parts], axis)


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
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_to_self(projected, (), mask, past, None, num_heads, scale, unidirectional, mask_filter_value)


@contributed(
    "QGemm",
    "A:A a_scale:float a_zero_point:A B:B b_scale:float b_zero_point:B C?:int32 "
    "y_scale?:float y_zero_point?:C -> Y:Any",
)
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    addend: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(a, 2, "A")
    check_rank(b, 2, "B")
    a, b = a.transpose((1, 0)) if transA else a, b.transpose((1, 0)) if transB else b
    sums = matmul_integer(a, b, a_zero, b_zero)
    sums = sums if addend is None else sums + addend.broadcast_to(sums.shape)
    y = sums.cast(F32) * (product_scale(a, a_scale, b, b_scale) * alpha)
    return y if scale is None or zero is None else _stored_like(zero, y, scale, zero)
