"""Tests of elements."""

from __future__ import annotations

import math

from tensorkiln.ir.types import BOOL, STRING
from tensorkiln.maths.strings import equal_strings
from tensorkiln.maths.working_types import widen
from tensorkiln.primitives import Tensor, full


def equal(a: Tensor, b: Tensor) -> Tensor:
    return equal_strings(a, b) if a.dtype is STRING else a.equal(b)


def is_nan(x: Tensor) -> Tensor:
    return ~widen(x).equal(widen(x))


def is_infinite(x: Tensor, *, negative: bool = True, positive: bool = True) -> Tensor:
    if negative and positive:
        return abs(widen(x)).equal(math.inf)
    if negative or positive:
        return widen(x).equal(math.inf if positive else -math.inf)
    return full(x.shape, False, BOOL)
