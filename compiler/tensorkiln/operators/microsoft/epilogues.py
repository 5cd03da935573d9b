"""Products and convolutions with an activation, as in a model that ONNX Runtime has saved after optimising it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.maths import activations
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.activations import clip_by_attributes
from tensorkiln.operators.convolution import convolve
from tensorkiln.operators.microsoft.forerunners import parametric_softplus, scaled_tanh
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.products import gemm
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import Tensor, tanh

# Each with the names of its parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (clip_by_attributes, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (parametric_softplus, ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def activate(x: Tensor, name: str, given: Sequence[float]) -> Tensor:
    check_choice("activation", name, _ACTIVATIONS)
    function, parameters = _ACTIVATIONS[name]
    if len(given) < len(parameters):
        raise InvalidError("bad-attribute", f"the activation {name} needs {' and '.join(parameters)}")
    return function(x, **dict(zip(parameters, given, strict=False)))


@contributed("FusedConv", "X:T W:T B?:T Z?:T -> Y:T", like=("Conv", 11))
def fused_convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    y = convolve(x, weights, bias, **geometry)
    return activate(y if addend is None else y + addend.conform(y.shape, "Z"), activation, activation_params)


@contributed("FusedGemm", "A:T B:T C?:T -> Y:T", like=("Gemm", 13))
def fused_gemm(
    *operands: Tensor,
    node: Node,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    given = [value for value in (activation_alpha, activation_beta, activation_gamma) if value is not None]
    return activate(gemm(*operands, node=node, **options), activation, given)
