"""Activations."""

from __future__ import annotations

from tensorkiln.maths import activations
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, clip, maximum, minimum

operator("Relu")(activations.relu)
operator("LeakyRelu")(activations.leaky_relu)
operator("PRelu")(activations.parametric_relu)
operator("ThresholdedRelu", since=10, decides=True)(activations.thresholded_relu)
operator("Shrink", decides=True)(activations.shrink)
operator("Elu")(activations.elu)
operator("Selu")(activations.selu)
operator("Celu")(activations.celu)
operator("Sigmoid")(activations.sigmoid)
operator("HardSigmoid")(activations.hard_sigmoid)
operator("HardSwish")(activations.hard_swish)
operator("Swish")(activations.swish)
operator("Gelu")(activations.gelu)
operator("Softplus")(activations.softplus)
operator("Softsign")(activations.softsign)
operator("Mish")(activations.mish)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return clip(x, min, max)


@operator("Clip", since=11)
def clip_by_operands(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A bound that is left out does not apply, so an infinity on that side stays."""
    x = x if low is None else maximum(x, low.scalar())
    return x if high is None else minimum(x, high.scalar())


@operator("SwiGLU")
def swish_gate(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return activations.swish(gate, alpha=alpha) * value.conform(gate.shape, "B")


@operator("GeGLU")
def gelu_gate(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return activations.gelu(gate, approximate=approximate) * value.conform(gate.shape, "B")
