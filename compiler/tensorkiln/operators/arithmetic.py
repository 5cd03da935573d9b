"""Elementwise arithmetic."""

from __future__ import annotations

from functools import partial, reduce

from tensorkiln.maths import arithmetic
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.working_types import as_real
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, maximum, minimum

# Each of these is the primitive of the same name.
for _name in (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    _function = partial(lambda primitive, x, *others: x.apply(primitive, *others), _name.lower())
    operator(_name, decides=_name in ("Floor", "Ceil", "Round"))(_function)

operator("Div")(arithmetic.divide)
operator("Sign", decides=True)(arithmetic.sign)
operator("Pow")(arithmetic.power)


@operator("Mod", decides=True)
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    """An integer divisor of zero is an error."""
    check_choice("fmod", fmod, (0, 1))
    return arithmetic.remainder(a, b) if fmod else arithmetic.modulo(a, b)


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return as_real(x).apply("erf").cast(x.dtype)


@operator("Max")
def maximum_of(*operands: Tensor) -> Tensor:
    """NaN wins."""
    return reduce(maximum, operands)


@operator("Min")
def minimum_of(*operands: Tensor) -> Tensor:
    """NaN wins."""
    return reduce(minimum, operands)


@operator("Sum")
def sum_of(*operands: Tensor) -> Tensor:
    return reduce(Tensor.__add__, operands)


@operator("Mean")
def mean_of(*operands: Tensor) -> Tensor:
    return sum_of(*operands) / len(operands)
