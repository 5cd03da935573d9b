"""The places where a last bit decides: comparisons, roundings, casts to integers, and the ends of a domain.

Many that are spelled so decide nothing. A leaky ReLU's two sides meet where it compares, and a sigmoid's divisor is
never near zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from tensorkiln.ir.operations import Operation, Value
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.constants import known_elements, known_number
from tensorkiln.primitives.graph import tensor_type

_COMPARISONS = (tk.Equal, tk.Less, tk.LessEqual)
_STEPPED = (tk.Floor, tk.Ceil, tk.Round, tk.Rem)
_BOUNDED = (tk.Asin, tk.Acos, tk.Acosh, tk.Atanh)
# The operand whose domain ends at zero.
_ENDS_AT_ZERO: Mapping[type[Operation], int] = {tk.Sqrt: 0, tk.Log: 0, tk.Pow: 0, tk.Div: 1}
_MAY_MEET: tuple[type[Operation], ...] = (
    *_COMPARISONS,
    *_STEPPED,
    *_BOUNDED,
    *_ENDS_AT_ZERO,
    tk.Log1p,
    tk.Standardise,
    tk.Cast,
    tk.Bitcast,
)
# What makes an operator's own loops decide something.
_DECIDING = (
    *("arith.cmpf", "arith.fptosi", "arith.fptoui", "arith.bitcast", "arith.divf"),
    *("math.floor", "math.ceil", "math.roundeven", "math.sqrt", "math.log"),
)
_KEEP_SIGN = (tk.Copy, tk.Sqrt, tk.Reduce)
_KEEP_ZERO = (tk.Neg, tk.Abs, tk.Expm1, tk.Tanh, tk.Div)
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
        operands = operation.operands
        if isinstance(operation, tk.Kernel):
            return operands if any(inner.name in _DECIDING for inner in operation.walk()) else ()
        if not isinstance(operation, _MAY_MEET):
            return ()
        if isinstance(operation, _COMPARISONS):
            return () if self._decides_nothing(operation) else operands
        if isinstance(operation, tk.Pow) and self._sign(operands[0]) is _Sign.ANY:
            # A negative number has only whole powers.
            return operands
        if (position := _ENDS_AT_ZERO.get(type(operation))) is not None:
            return () if self._sign(operands[position]) is _Sign.CLEAR_OF_ZERO else [operands[position]]
        if isinstance(operation, tk.Log1p):
            return operands if self._sign(operands[0]) is _Sign.ANY else ()
        if isinstance(operation, tk.Standardise):
            return () if operation.epsilon > 0 else operands
        if isinstance(operation, (tk.Cast, tk.Bitcast)):
            truncates = tensor_type(operands[0]).dtype.is_float and not tensor_type(operation.result).dtype.is_float
            return operands if truncates and not _is_quantised(operands[0]) else ()
        return operands

    def _decides_nothing(self, comparison: Operation) -> bool:
        """It looks for NaN or an infinity, or only chooses between values that are equal where it turns."""
        left, right = comparison.operands
        if left is right or any(math.isinf(_number(side) or 0) for side in (left, right)):
            return True
        zero_of = left if _number(right) == 0 else right if _number(left) == 0 else None
        return all(
            isinstance(user, tk.Select)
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
        operands = operation.operands
        if isinstance(operation, tk.Stored):
            known = known_elements(operation.result)
            least = float(known.astype(np.float64).min()) if known is not None and known.size else math.nan
            return _Sign((least >= 0) + (least > 0) + (least >= _MARGIN))
        if isinstance(operation, (tk.Exp, tk.QuickExp, tk.LiftedExp, tk.Softmax)):
            return _Sign.CLEAR_OF_ZERO
        if isinstance(operation, (tk.Abs, tk.Dims)) or (isinstance(operation, tk.Mul) and operands[0] is operands[1]):
            return _Sign.NOT_NEGATIVE
        is_to_float = isinstance(operation, tk.Cast) and tensor_type(operation.result).dtype.is_float
        if is_to_float or isinstance(operation, _KEEP_SIGN):
            return self._sign(operands[0], depth)
        if not isinstance(operation, (tk.Add, tk.Max, tk.Min, tk.Mul, tk.Div, tk.Select)):
            return _Sign.ANY
        least, most = sorted(self._sign(operand, depth) for operand in operands[-2:])
        if isinstance(operation, tk.Add) and least is not _Sign.ANY:
            # A variance sums many squares, and so is as much a product as any. Its epsilon may be tiny.
            return _Sign.CLEAR_OF_ZERO if most is _Sign.POSITIVE and any(map(_is_statistic, operands)) else most
        return most if isinstance(operation, tk.Max) else least


def _number(value: Value) -> float | None:
    type = tensor_type(value).dtype
    return known_number(value) if type.is_float or type.is_integer else None


def _is_statistic(value: Value) -> bool:
    """A sum along an axis, or a mean."""
    for _ in range(_MAX_DEPTH):
        producer = views.beneath(value)[0].producer
        if not isinstance(producer, (tk.Div, tk.Mul, tk.Cast)):
            break
        value = producer.operands[0]
    return isinstance(producer, tk.Reduce) and producer.combine == "add"


def _vanishes_with(value: Value, x: Value, depth: int = 0) -> bool:
    """Whether `value` goes to zero as `x` does."""
    producer = value.producer
    if value is x or _number(value) == 0:
        return True
    if producer is None or depth == _MAX_DEPTH // 2 or not isinstance(producer, (*_KEEP_ZERO, tk.Mul)):
        return False
    return any(
        _vanishes_with(factor, x, depth + 1) for factor in producer.operands[: 1 + (isinstance(producer, tk.Mul))]
    )


def _is_quantised(value: Value) -> bool:
    """A quantisation's whole number, with or without its zero point."""
    producer = views.beneath(value)[0].producer
    if isinstance(producer, tk.Add):
        producer = views.beneath(producer.operands[0])[0].producer
    return isinstance(producer, tk.NearestStep)
