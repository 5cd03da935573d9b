"""One step of each training optimiser."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.types import F64
from tensorkiln.maths.checks import check_choice
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, constant, sqrt, where

_DOMAIN = "ai.onnx.preview.training"


def _update_each(update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], roles: int) -> list[Tensor]:
    """Operands and results both come role by role: every variable, then every gradient, and so on."""
    count, left_over = divmod(len(tensors), roles)
    if left_over or any(x is None for x in tensors):
        raise InvalidError("wrong-count", f"after R and T it needs {roles} inputs for each variable, none left out")
    groups = [tensors[variable::count] for variable in range(count)]
    if any(x.dtype is not group[0].dtype for group in groups for x in group):
        raise InvalidError("type-mismatch", "a variable, its gradient and its state must have one type")
    return [result for role in zip(*(update(*group) for group in groups), strict=True) for result in role]


@operator("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Tensor, time: Tensor, *tensors: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Tensor]:
    rate = rate.scalar() / (1 + time.scalar().cast(rate.dtype) * decay_factor)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return [x - rate.cast(x.dtype) * gradient / (sqrt(squares) + epsilon), squares]

    return _update_each(update, tensors, 3)


@operator("Adam", domain=_DOMAIN)
def adam(
    rate: Tensor,
    time: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    time = time.scalar().cast(F64)
    mean_bias, square_bias = (1 - constant(decay, F64).apply("pow", time) for decay in (alpha, beta))
    rate = rate.scalar().cast(F64) * where(time > 0, sqrt(square_bias) / mean_bias, 1)

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x = x - rate.cast(x.dtype) * mean / (sqrt(squares) + epsilon)
        return [x * (1 - norm_coefficient_post), mean, squares]

    return _update_each(update, tensors, 4)


@operator("Momentum", domain=_DOMAIN)
def momentum(
    rate: Tensor, time: Tensor, *tensors: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + gradient * where(time.scalar() > 0, x.like(beta), 1)
        direction = gradient + velocity * alpha if mode == "nesterov" else velocity
        return [x - rate.scalar().cast(x.dtype) * direction, velocity]

    return _update_each(update, tensors, 3)
