"""The places where a last bit decides: comparisons, roundings, casts to integers, and the ends of a domain.

Many that are spelled so decide nothing. A leaky ReLU's two sides meet where it compares, and a sigmoid's divisor is
never near zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.primitives import views
from tensorkiln.primitives.graph import MAX_EAGER, tensor_type

_COMPARISONS = ("tk.equal", "tk.less", "tk.less_equal")
_STEPPED = ("tk.floor", "tk.ceil", "tk.round", "tk.rem")
_BOUNDED = ("tk.asin", "tk.acos", "tk.acosh", "tk.atanh")
# The operand whose domain ends at zero.
_ENDS_AT_ZERO = {"tk.sqrt": 0, "tk.log": 0, "tk.pow": 0, "tk.div": 1}
# What makes an operator's own loops decide something.
_DECIDING = (
    *("arith.cmpf", "arith.fptosi", "arith.fptoui", "arith.bitcast", "arith.divf"),
    *("math.floor", "math.ceil", "math.roundeven", "math.sqrt", "math.log"),
)
_KEEP_SIGN = ("tk.copy", "tk.sqrt", "tk.reduce")
_KEEP_ZERO = ("tk.neg", "tk.abs", "tk.expm1", "tk.tanh", "tk.div")
# Beside a constant of this size, the rounding of an ordinary number is lost.
_MARGIN = 1e-3
_MAX_DEPTH = 12


class _Sign(IntEnum):
    """What a value's form proves of it, however it is rounded."""

    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2
    # A small error in what it is made of is a small part of it.
    CLEAR_OF_ZERO = 3


class Edges:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self._users: dict[Value, list[Operation]] = defaultdict(list)
        self._signs: dict[Value, _Sign] = {}
        for operation in operations:
            for operand in operation.operands:
                self._users[operand].append(operation)

    def met_by(self, operation: Operation) -> Sequence[Value]:
        """The operands of which this operation makes much of a last bit."""
        name, operands = operation.name, operation.operands
        if name == "tk.kernel":
            return operands if any(inner.name in _DECIDING for inner in operation.walk()) else ()
        if name in _COMPARISONS:
            return () if self._decides_nothing(operation) else operands
        if name in _STEPPED or name in _BOUNDED:
            return operands
        if name in _ENDS_AT_ZERO:
            operand = operands[_ENDS_AT_ZERO[name]]
            return () if self._sign(operand) is _Sign.CLEAR_OF_ZERO else [operand]
        if name == "tk.log1p":
            return operands if self._sign(operands[0]) is _Sign.ANY else ()
        if name in ("tk.cast", "tk.bitcast") and tensor_type(operands[0]).dtype.is_float:
            return () if tensor_type(operation.result).dtype.is_float or _is_quantised(operands[0]) else operands
        return ()

    def _decides_nothing(self, comparison: Operation) -> bool:
        """It looks for NaN or an infinity, or only chooses between values that are equal where it turns."""
        left, right = comparison.operands
        if left is right or any(math.isinf(_number(side) or 0) for side in (left, right)):
            return True
        zero_of = left if _number(right) == 0 else right if _number(left) == 0 else None
        return all(
            user.name == "tk.select"
            and (
                {*user.operands[1:]} == {left, right}
                or (zero_of is not None and all(_vanishes_with(choice, zero_of) for choice in user.operands[1:]))
            )
            for user in self._users[comparison.result]
        )

    def _sign(self, value: Value, depth: int = 0) -> _Sign:
        value = views.beneath(value)[0]
        if value not in self._signs:
            producer = value.producer if depth < _MAX_DEPTH else None
            self._signs[value] = _Sign.ANY if producer is None else self._sign_of(producer, depth + 1)
        return self._signs[value]

    def _sign_of(self, operation: Operation, depth: int) -> _Sign:
        name, operands = operation.name, operation.operands
        if name == "tk.constant":
            return _sign_of_constant(operation)
        if name in ("tk.exp", "tk.decay", "tk.lifted_exp"):
            return _Sign.CLEAR_OF_ZERO
        if name in ("tk.abs", "tk.dims") or (name == "tk.mul" and operands[0] is operands[1]):
            return _Sign.NOT_NEGATIVE
        if name in _KEEP_SIGN or (name == "tk.cast" and tensor_type(operation.result).dtype.is_float):
            return self._sign(operands[0], depth)
        if name not in ("tk.add", "tk.max", "tk.min", "tk.mul", "tk.div", "tk.select"):
            return _Sign.ANY
        least, most = sorted(self._sign(operand, depth) for operand in operands[-2:])
        if name == "tk.add" and least is not _Sign.ANY:
            # A variance sums many squares, and so is as much a product as any. Its epsilon may be tiny.
            return _Sign.CLEAR_OF_ZERO if most is _Sign.POSITIVE and any(map(_is_statistic, operands)) else most
        return most if name == "tk.max" else least


def _constant(value: Value) -> Array | None:
    producer = views.beneath(value)[0].producer
    if producer is None or producer.name != "tk.constant":
        return None
    type = tensor_type(producer.result)
    is_number = type.dtype.is_float or type.dtype.is_integer
    is_small = 0 < math.prod(type.static_shape) <= MAX_EAGER
    return producer.attributes["value"].read().astype(np.float64) if is_number and is_small else None


def _number(value: Value) -> float | None:
    known = _constant(value)
    return known.item() if known is not None and known.size == 1 else None


def _sign_of_constant(constant: Operation) -> _Sign:
    known = _constant(constant.result)
    least = math.nan if known is None else float(known.min())
    return _Sign((least >= 0) + (least > 0) + (least >= _MARGIN))


def _is_statistic(value: Value) -> bool:
    """A sum along an axis, or a mean."""
    for _ in range(_MAX_DEPTH):
        producer = views.beneath(value)[0].producer
        if producer is None or producer.name not in ("tk.div", "tk.mul", "tk.cast"):
            break
        value = producer.operands[0]
    return producer is not None and producer.name == "tk.reduce" and producer.attributes["combine"] == "add"


def _vanishes_with(value: Value, x: Value, depth: int = 0) -> bool:
    """Whether `value` goes to zero as `x` does."""
    producer = value.producer
    if value is x or _number(value) == 0:
        return True
    if producer is None or depth == _MAX_DEPTH // 2 or producer.name not in (*_KEEP_ZERO, "tk.mul"):
        return False
    return any(_vanishes_with(factor, x, depth + 1) for factor in producer.operands[: 1 + (producer.name == "tk.mul")])


def _is_quantised(value: Value) -> bool:
    """A quantisation's whole number, with or without its zero point."""
    producer = views.beneath(value)[0].producer
    if producer is not None and producer.name == "tk.add":
        producer = views.beneath(producer.operands[0])[0].producer
    return producer is not None and producer.name == "tk.quantise"
