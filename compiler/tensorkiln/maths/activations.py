"""Activations. NaN passes through each."""

from __future__ import annotations

import math

from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.working_types import as_real
from tensorkiln.primitives import Tensor, clip, exp, maximum, minimum, where

# From here on tanh(softplus(x)) rounds to 1 even in f64, and exp(2x) still fits in f32.
_MISH_IS_LINEAR = 40


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x * alpha, x)


def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope.broadcast_to(x.shape), x)


def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x <= alpha, 0, x)


def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = as_real(x)
    return where(real < -lambd, real + bias, where(real <= lambd, 0, real - bias)).cast(x.dtype)


def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x.apply("expm1") * alpha, x)


def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return elu(x, alpha=alpha) * gamma


def celu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, (x / alpha).apply("expm1") * alpha, x)


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x / (1 + exp(x * -alpha))


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        # 1 + erf would cancel in the negative tail.
        return x * 0.5 * (x * -math.sqrt(0.5)).apply("erfc")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is quicker and keeps its digits in the negative tail.
    slope = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (x * x * (0.044715 * slope) + slope)))


def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + exp(-abs(x)).apply("log1p")


def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


def mish(x: Tensor) -> Tensor:
    # tanh(log(1 + e)) is ((1 + e)² - 1) / ((1 + e)² + 1).
    grown = exp(minimum(x, _MISH_IS_LINEAR))
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))
