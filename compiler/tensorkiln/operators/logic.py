"""Comparisons, logic and operations on bits."""

from __future__ import annotations

import math

from tensorkiln.ir.types import BOOL, STRING
from tensorkiln.maths.working_types import widen
from tensorkiln.operators.arguments import check_choice
from tensorkiln.operators.registry import operator
from tensorkiln.operators.text.elementwise import equal_strings
from tensorkiln.primitives import Tensor, full, where

for _name, _function in {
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


@operator("Not")
@operator("BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return ~x


@operator("Equal", decides=True)
def equal(a: Tensor, b: Tensor) -> Tensor:
    return equal_strings(a, b) if a.dtype is STRING else a.equal(b)


@operator("Where", widens=False)
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return where(condition, if_true, if_false)


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return x << amount if direction == "LEFT" else x >> amount


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return ~widen(x).equal(widen(x))


@operator("IsInf", decides=True)
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return abs(widen(x)).equal(math.inf)
    if detect_negative or detect_positive:
        return widen(x).equal(math.inf if detect_positive else -math.inf)
    return full(x.shape, False, BOOL)
