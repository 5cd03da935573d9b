"""Evaluates primitives on small integer tensors whose elements are symbolic dimensions.

This is what makes the Shape, Gather, Concat and Reshape chains of an exported model vanish.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INT32, INT64, DType, TensorType
from tensorkiln.primitives.evaluator import evaluate

TRACKED_DTYPES = (INT64, INT32, BOOL)
MAX_TRACKED = 64
# Longer expressions are left to run time, so that a chain of arithmetic cannot make them grow without bound.
_MAX_TEXT = 400


def _divide(dividend: Dim, divisor: Dim) -> Dim | None:
    if not dims.never_negative(divisor):
        return None
    if dims.never_negative(dividend):
        return dims.floordiv(dividend, divisor)
    return dims.choose(dims.less(dividend, 0), -dims.floordiv(-dividend, divisor), dims.floordiv(dividend, divisor))


def _remainder(dividend: Dim, divisor: Dim) -> Dim | None:
    return dims.mod(dividend, divisor) if dims.never_negative(dividend) and dims.never_negative(divisor) else None


_ARITHMETIC: Mapping[str, Callable[..., Dim | None]] = {
    "tk.add": operator.add,
    "tk.sub": operator.sub,
    "tk.mul": operator.mul,
    "tk.div": _divide,
    "tk.rem": _remainder,
    "tk.neg": operator.neg,
    "tk.abs": lambda x: dims.maximum(x, -x),
    "tk.max": dims.maximum,
    "tk.min": dims.minimum,
    "tk.equal": dims.equal,
    "tk.less": dims.less,
    "tk.less_equal": dims.at_most,
    "tk.select": dims.choose,
    "tk.cast": lambda x: x,
}
_LOGIC: Mapping[str, Callable[..., Dim | None]] = {
    "tk.and": dims.minimum,
    "tk.or": dims.maximum,
    "tk.xor": lambda left, right: 1 - dims.equal(left, right),
    "tk.not": lambda x: 1 - x,
    "tk.cast": lambda x: 1 - dims.equal(x, 0),
}
_MOVES = ("tk.view", "tk.reshape", "tk.concat", "tk.pad")


def as_array(values: Sequence[Dim], shape: tuple[int, ...]) -> Array:
    array = np.empty(len(values), object)
    array[:] = values
    return array.reshape(shape)


def evaluate_symbolically(
    name: str, operands: Sequence[Array], attributes: Mapping[str, Any], result: TensorType
) -> Array | None:
    """An array of dims, or None if the primitive has no symbolic form. Operands are arrays of dims or of numbers."""
    lifted = [x if x.dtype == object else x.astype(np.int64).astype(object) for x in operands]
    if name in _MOVES:
        return evaluate(name, lifted, attributes, result)
    if name == "tk.gather" and all(index.dtype != object for index in operands[1:]):
        return evaluate(name, [lifted[0], *operands[1:]], attributes, result)
    rules = {**_ARITHMETIC, **(_LOGIC if result.dtype is BOOL else {})}
    if name == "tk.reduce" and result.count == 1:
        values = [reduce(rules[f"tk.{attributes['combine']}"], lifted[0].flat)]
    elif name in rules:
        values = [rules[name](*elements) for elements in zip(*(x.flat for x in lifted), strict=True)]
    else:
        return None
    tracked = [value for value in values if value is not None and _is_manageable(value, result.dtype)]
    return as_array(tracked, result.static_shape) if len(tracked) == len(values) else None


def _is_manageable(value: Dim, dtype: DType) -> bool:
    """What may wrap around is left to run time. Sizes are taken to fit, unless they are scaled by half of the bits."""
    bits = max(dtype.bits, 32) - 1
    fits = all(abs(scale) < 1 << (bits // 2 if monomial else bits) for monomial, scale in dims.terms_of(value).items())
    return fits and len(str(value)) <= _MAX_TEXT
