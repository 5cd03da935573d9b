"""Comparisons, logic and operations on bits."""

from __future__ import annotations

from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.comparisons import equal, is_infinite, is_nan
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, where

for _name, _function in {
    "Equal": equal,
    "Less": Tensor.__lt__,
    "LessOrEqual": Tensor.__le__,
    "Greater": Tensor.__gt__,
    "GreaterOrEqual": Tensor.__ge__,
    "And": Tensor.__and__,
    "Or": Tensor.__or__,
    "Xor": Tensor.__xor__,
    "BitwiseAnd": Tensor.__and__,
    "BitwiseOr": Tensor.__or__,
    "BitwiseXor": Tensor.__xor__,
}.items():
    operator(_name, decides=True)(_function)

operator("IsNaN")(is_nan)


@operator("Not")
@operator("BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@operator("Where", widens=False)
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return where(condition, if_true, if_false)


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return x << amount if direction == "LEFT" else x >> amount


@operator("IsInf", decides=True)
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return is_infinite(x, negative=bool(detect_negative), positive=bool(detect_positive))
