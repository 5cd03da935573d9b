"""Operators on 8-bit tensors, as ONNX Runtime's static quantiser writes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32
from tensorkiln.maths.activations import leaky_relu, sigmoid
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.pooling import average_pool
from tensorkiln.maths.products import swap_last_axes
from tensorkiln.maths.quantisation import dequantise_whole, store
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.pooling import read_pool
from tensorkiln.operators.quantised import linear
from tensorkiln.operators.quantised.products import matmul_integer, product_scale, qlinear_conv
from tensorkiln.operators.softmax import softmax
from tensorkiln.primitives import Tensor, concat, where

_UNARY = "X:A X_scale:float X_zero_point?:A Y_scale:float Y_zero_point?:A -> Y:A"
_BINARY = "A:A A_scale:float A_zero_point?:A B:A B_scale:float B_zero_point?:A C_scale:float C_zero_point?:A -> C:A"


@contributed("QuantizeLinear", "x:T y_scale:T y_zero_point?:Stored -> y:Stored")
def quantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return linear.quantize_linear(x, scale, zero, axis=axis)


@contributed("DequantizeLinear", "x:Stored x_scale:T x_zero_point?:Stored -> y:T")
def dequantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return linear.dequantize_linear(x, scale, zero, axis=axis)


def _stored_like(model: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return store(y / scale.scalar(), None if zero is None else zero.scalar(), model.dtype)


def _through(function: Callable[[Tensor], Tensor], x: Tensor, scale: Tensor, zero: Tensor, *result: Tensor) -> Tensor:
    return _stored_like(x, function(dequantise_whole(x, scale, zero)), *result)


@contributed("QLinearAdd", _BINARY)
def qlinear_add(*operands: Tensor) -> Tensor:
    return _stored_like(operands[0], dequantise_whole(*operands[:3]) + dequantise_whole(*operands[3:6]), *operands[6:])


@contributed("QLinearMul", _BINARY)
def qlinear_mul(*operands: Tensor) -> Tensor:
    return _stored_like(operands[0], dequantise_whole(*operands[:3]) * dequantise_whole(*operands[3:6]), *operands[6:])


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


@contributed("QLinearAveragePool", _UNARY, like=("AveragePool", 11))
def qlinear_average_pool(*operands: Tensor, count_include_pad: int, channels_last: int = 0, **geometry: Any) -> Tensor:
    """`count_include_pad` counts every tap, even beyond the padding."""

    def average(x: Tensor) -> Tensor:
        x = x.move_axis(-1, 1) if channels_last else x
        y = average_pool(x, read_pool(x, **geometry), counts_padding=bool(count_include_pad), counts_overhang=True)
        return y.move_axis(1, -1) if channels_last else y

    return _through(average, *operands)


@contributed(
    "QLinearConv",
    "x:A x_scale:float x_zero_point:A w:B w_scale:float w_zero_point:B y_scale:float y_zero_point:C B?:int32 -> y:C",
    like=("QLinearConv", 10),
)
def qlinear_conv_in_any_layout(x: Tensor, *operands: Tensor, channels_last: int = 0, **geometry: Any) -> Tensor:
    channels = -1 if channels_last else 1
    return qlinear_conv(x.move_axis(channels, 1), *operands, **geometry).move_axis(1, channels)


@contributed(
    "QLinearWhere",
    "condition:bool X:A x_scale:float x_zero_point:A Y:A y_scale:float y_zero_point:A "
    "z_scale:float z_zero_point:A -> Z:A",
)
def qlinear_where(condition: Tensor, *operands: Tensor) -> Tensor:
    return _stored_like(
        operands[0], where(condition, dequantise_whole(*operands[:3]), dequantise_whole(*operands[3:6])), *operands[6:]
    )


@contributed("QLinearConcat", "Y_scale:float Y_zero_point:A inputs*:Any -> Y:A")
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3 or any(operand is None for operand in triples):
        raise InvalidError("wrong-count", "each tensor to join must come with its scale and its zero point")
    parts = [dequantise_whole(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return concat([_stored_like(zero, part, scale, zero) for part in parts], axis)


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
    a, b = swap_last_axes(a, transA), swap_last_axes(b, transB)
    sums = matmul_integer(a, b, a_zero, b_zero)
    sums = sums if addend is None else sums + addend.broadcast_to(sums.shape)
    y = sums.cast(F32) * (product_scale(a, a_scale, b, b_scale) * alpha)
    return y if scale is None or zero is None else _stored_like(zero, y, scale, zero)
