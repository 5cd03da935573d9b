"""Activations. NaN passes through each."""

from __future__ import annotations

import math

from tensorkiln.maths.working_types import as_real
from tensorkiln.operators.arguments import check_choice
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, clip, exp, maximum, minimum, where

# From here on tanh(softplus(x)) rounds to 1 even in f64, and exp(2x) still fits in f32.
_MISH_IS_LINEAR = 40


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x * alpha, x)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope.broadcast_to(x.shape), x)


@operator("ThresholdedRelu", decides=True)
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x <= alpha, 0, x)


@operator("Shrink", decides=True)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = as_real(x)
    return where(real < -lambd, real + bias, where(real <= lambd, 0, real - bias)).cast(x.dtype)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return clip(x, min, max)


@operator("Clip", since=11)
def clip_by_operands(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A bound that is left out does not apply, so an infinity on that side stays."""
    x = x if low is None else maximum(x, low.scalar())
    return x if high is None else minimum(x, high.scalar())


@operator("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x.apply("expm1") * alpha, x)


@operator("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, (x / alpha).apply("expm1") * alpha, x)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x / (1 + exp(x * -alpha))


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        # 1 + erf would cancel in the negative tail.
        return x * 0.5 * (x * -math.sqrt(0.5)).apply("erfc")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is quicker and keeps its digits in the negative tail.
    slope = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (x * x * (0.044715 * slope) + slope)))


@operator("SwiGLU")
def swish_gate(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return swish(gate, alpha=alpha) * value.conform(gate.shape, "B")


@operator("GeGLU")
def gelu_gate(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return gelu(gate, approximate=approximate) * value.conform(gate.shape, "B")


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + exp(-abs(x)).apply("log1p")


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    # tanh(log(1 + e)) is ((1 + e)² - 1) / ((1 + e)² + 1).
    grown = exp(minimum(x, _MISH_IS_LINEAR))
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))
