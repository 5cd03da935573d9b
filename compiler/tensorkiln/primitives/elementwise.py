"""The elementwise primitives. Each row gives the types that one takes, its value in NumPy, and its machine code."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.operations import CLASSES
from tensorkiln.ir.types import DTYPES, Kind
from tensorkiln.loops import elementary
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk

REAL = frozenset({Kind.FLOAT})
WHOLE = frozenset({Kind.SIGNED, Kind.UNSIGNED})
NUMBER = REAL | WHOLE
BITS = WHOLE | {Kind.BOOL}
ORDERED = NUMBER | BITS

LIBRARY_CALL = 40
_erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Elementwise:
    """`cost` is a rough count of instructions, which decides what is worth keeping and what is worth threads."""

    arity: int
    kinds: frozenset[Kind]
    evaluate: Callable[..., Any]
    emit: Callable[..., Register]
    cost: int = 1
    compares: bool = False


def _divide(dividend: Array, divisor: Array) -> Any:
    if dividend.dtype.kind == "f":
        return dividend / divisor
    divisor = np.where(divisor == 0, np.ones_like(divisor), divisor)
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _quick_exp(x: Array) -> Any:
    return np.where(x < elementary.NEGLIGIBLE, 0, np.exp(x))


def _lifted_exp(x: Array) -> Any:
    return np.where(x < elementary.VANISHING, 0, np.exp(x.astype(np.float64)) * 2.0**elementary.LIFT)


def _shift(x: Register, amount: Register, shifted: Callable[[Register, Register], Register]) -> Register:
    """A shift by the width or more moves every bit out, as in NumPy. LLVM leaves it undefined."""
    last = x.dtype.bits - 1
    if amount.constant is not None and 0 <= amount.constant <= last:
        return shifted(x, amount) if amount.constant else x.splat(max(x.lanes, amount.lanes))
    in_range = (amount >= 0) & (amount <= last)
    step = shifted(x, in_range.select(amount, last))
    return in_range.select(step, shifted(step, x.like(1)))


def _larger_size(total: Register, x: Register) -> Register:
    """Sizes are in the order of their bits, with NaN last."""
    bits = DTYPES[f"si{x.dtype.bits}"]
    return total.bitcast(bits).maximum(abs(x).bitcast(bits)).bitcast(x.dtype)


def _maths(name: str, evaluate: Callable[..., Any], cost: int) -> Elementwise:
    return Elementwise(1, REAL, evaluate, lambda x: x.apply(f"math.{name}"), cost)


ELEMENTWISE: dict[str, Elementwise] = {
    "tk.add": Elementwise(2, NUMBER, np.add, operator.add),
    "tk.sub": Elementwise(2, NUMBER, np.subtract, operator.sub),
    "tk.mul": Elementwise(2, NUMBER, np.multiply, operator.mul),
    "tk.fma": Elementwise(3, REAL, lambda x, factor, addend: x.astype(np.float64) * factor + addend, Register.fma),
    "tk.div": Elementwise(2, NUMBER, _divide, operator.truediv, cost=8),
    "tk.rem": Elementwise(2, NUMBER, np.fmod, operator.mod, cost=LIBRARY_CALL),
    "tk.neg": Elementwise(1, NUMBER, np.negative, operator.neg),
    "tk.abs": Elementwise(1, NUMBER, np.abs, abs),
    "tk.max": Elementwise(2, ORDERED, np.maximum, Register.maximum),
    "tk.min": Elementwise(2, ORDERED, np.minimum, Register.minimum),
    "tk.and": Elementwise(2, BITS, np.bitwise_and, operator.and_),
    "tk.or": Elementwise(2, BITS, np.bitwise_or, operator.or_),
    "tk.xor": Elementwise(2, BITS, np.bitwise_xor, operator.xor),
    "tk.not": Elementwise(1, BITS, np.invert, operator.invert),
    "tk.shift_left": Elementwise(2, WHOLE, np.left_shift, lambda x, amount: _shift(x, amount, operator.lshift)),
    "tk.shift_right": Elementwise(2, WHOLE, np.right_shift, lambda x, amount: _shift(x, amount, operator.rshift)),
    "tk.equal": Elementwise(2, ORDERED, np.equal, Register.equal, compares=True),
    "tk.less": Elementwise(2, ORDERED, np.less, operator.lt, compares=True),
    "tk.less_equal": Elementwise(2, ORDERED, np.less_equal, operator.le, compares=True),
    "tk.exp": Elementwise(1, REAL, np.exp, elementary.exp, cost=20),
    "tk.quick_exp": Elementwise(1, REAL, _quick_exp, elementary.quick_exp, cost=14),
    "tk.lifted_exp": Elementwise(1, REAL, _lifted_exp, elementary.lifted_exp, cost=14),
    "tk.one_plus_erf": Elementwise(1, REAL, lambda x: 1 + _erf(x), elementary.one_plus_erf, cost=20),
    "tk.one_plus_tanh": Elementwise(1, REAL, lambda x: 1 + np.tanh(x), elementary.one_plus_tanh, cost=18),
    "tk.log": Elementwise(1, REAL, np.log, elementary.log, cost=28),
    "tk.rough_exp": Elementwise(1, REAL, _quick_exp, elementary.rough_exp, cost=11),
    "tk.rough_lifted_exp": Elementwise(1, REAL, _lifted_exp, elementary.rough_lifted_exp, cost=11),
    "tk.rough_erf": Elementwise(1, REAL, _erf, elementary.rough_erf, cost=11),
    "tk.rough_tanh": Elementwise(1, REAL, np.tanh, elementary.rough_tanh, cost=16),
    "tk.tanh": Elementwise(1, REAL, np.tanh, elementary.tanh, cost=40),
    "tk.erf": Elementwise(1, REAL, _erf, elementary.erf, cost=24),
    "tk.erfc": Elementwise(1, REAL, np.vectorize(math.erfc, otypes=[float]), elementary.erfc, cost=30),
    "tk.sqrt": _maths("sqrt", np.sqrt, cost=12),
    "tk.floor": _maths("floor", np.floor, cost=1),
    "tk.ceil": _maths("ceil", np.ceil, cost=1),
    "tk.round": _maths("roundeven", np.rint, cost=1),
    # The rounding of a quantisation, which is noise by design and so no edge to the numerical contract.
    "tk.nearest_step": _maths("roundeven", np.rint, cost=1),
    # Its operand as it is, for a comparison or a divisor that is known to make nothing of the last bits.
    "tk.loose": Elementwise(1, REAL, np.positive, lambda x: x, cost=0),
    "tk.pow": Elementwise(2, REAL, np.power, elementary.power, cost=70),
    "tk.expm1": Elementwise(1, REAL, np.expm1, elementary.expm1, cost=32),
    "tk.log1p": Elementwise(1, REAL, np.log1p, elementary.log1p, cost=40),
    "tk.sin": Elementwise(1, REAL, np.sin, elementary.sin, cost=24),
    "tk.cos": Elementwise(1, REAL, np.cos, elementary.cos, cost=24),
    "tk.tan": Elementwise(1, REAL, np.tan, elementary.tan, cost=56),
    "tk.asin": Elementwise(1, REAL, np.arcsin, elementary.asin, cost=48),
    "tk.acos": Elementwise(1, REAL, np.arccos, elementary.acos, cost=48),
    "tk.atan": Elementwise(1, REAL, np.arctan, elementary.atan, cost=28),
    "tk.sinh": Elementwise(1, REAL, np.sinh, elementary.sinh, cost=40),
    "tk.cosh": Elementwise(1, REAL, np.cosh, elementary.cosh, cost=32),
    "tk.asinh": Elementwise(1, REAL, np.arcsinh, elementary.asinh, cost=64),
    "tk.acosh": Elementwise(1, REAL, np.arccosh, elementary.acosh, cost=56),
    "tk.atanh": Elementwise(1, REAL, np.arctanh, elementary.atanh, cost=52),
}

# What a reduction or a scatter can combine with. A maximum that passes over NaN is one instruction.
COMBINERS = {name: ELEMENTWISE[f"tk.{name}"] for name in ("add", "mul", "max", "min")}
REDUCERS = COMBINERS | {
    "max_of_numbers": Elementwise(2, REAL, np.fmax, lambda total, x: (total < x).select(x, total)),
    "max_size": Elementwise(2, REAL, np.maximum, _larger_size),
}

for _name in ELEMENTWISE:
    CLASSES.setdefault(_name, tk.Elementwise)
