"""Elementwise arithmetic."""

from __future__ import annotations

from functools import partial, reduce

from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, maximum, minimum, require, sqrt

# Each of these is the primitive of the same name.
for _name in ("Add", "Sub", "Mul", "Neg", "Abs", "Exp", "Log", "Sqrt", "Tanh", "Floor", "Ceil", "Round"):
    operator(_name)(partial(lambda primitive, x, *others: x.apply(primitive, *others), _name.lower()))


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    if b.dtype.is_integer:
        require(1 - b.equal(0).max().dim(), "integer division by zero", code="division-by-zero")
    return a / b


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return x.apply("erf")


@operator("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = y.array()
    if exponent is not None and exponent.size == 1 and y.rank <= x.rank:
        if exponent.item() in (1, 2, 3, 4):
            return reduce(Tensor.__mul__, [x] * int(exponent.item()))
        if exponent.item() == 0.5 and x.dtype.is_float:
            return sqrt(x)
    return x.apply("pow", y.cast(x.dtype))


@operator("Max")
def maximum_of(*operands: Tensor) -> Tensor:
    return reduce(maximum, operands)


@operator("Min")
def minimum_of(*operands: Tensor) -> Tensor:
    return reduce(minimum, operands)
