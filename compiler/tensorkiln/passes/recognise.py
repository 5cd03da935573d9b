"""Lifts the composites that a model spells out, so that later passes see one form of each."""

from __future__ import annotations

import math

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.composites import attend, dequantise, quantise, softmax, standardise
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32, F64, INT8, INT32, UINT8, DType
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import known_number
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.tensor import emit
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.patterns import (
    Pattern,
    along_axes,
    apply,
    broadcast,
    cast,
    is_parameter,
    number,
    product,
    reduced,
    var,
)
from tensorkiln.rewriting.rules import Rules
from tensorkiln.rewriting.walk import rewrite

BYTES = (INT8, UINT8)
# The positions, and what each holds.
_LEAST_CACHE_RANK = 2

recognises = Rules()


def recognise(module: Operation, context: Context) -> Operation:
    _order_operands(module)
    return _find_caches(recognises.apply(module, needs_of(module) if context.flags.opt_level >= 2 else None))


def _order_operands(module: Operation) -> None:
    """A parameter comes last, and otherwise the later value, so that no kernel depends on how the model had them."""
    body = entry_function(module).body
    ranks = {argument: position for position, argument in enumerate(body.arguments)}
    for operation in body.walk():
        if isinstance(operation, (tk.Add, tk.Mul)):
            operation.operands.sort(key=lambda x: (is_parameter(x), ranks[views.beneath(x)[0]]))
        for value in (*operation.results, *(x for block in operation.blocks() for x in block.arguments)):
            ranks[value] = len(ranks)


def _find_caches(module: Operation) -> Operation:
    """A cache comes in, has something joined to its end, and goes out."""
    ends = (block.terminator for operation in entry_function(module).walk() for block in operation.blocks())
    leaving = {views.beneath(value)[0] for end in ends for value in end.operands}

    def as_append(concat: tk.Concat, parts: list[Tensor]) -> Tensor | None:
        is_given = len(parts) == 2 and views.beneath(parts[0].value)[0].producer is None
        is_cache = is_given and concat.result in leaving and parts[0].rank >= _LEAST_CACHE_RANK
        return emit(tk.Append, parts, axis=concat.axis) if is_cache else None

    return rewrite(module, tk.Concat, as_append) if any(isinstance(x.producer, tk.Concat) for x in leaving) else module


_X = var("x", (F32, F64))
_WEIGHTS = apply(tk.Exp, _X - reduced("max", _X))
_TOTAL = reduced("add", _WEIGHTS)


@recognises(_WEIGHTS / _TOTAL, up_to=Need.SHOWN)
@recognises(_WEIGHTS * (number(1) / _TOTAL))
def _softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return softmax(x, axes)


_SHARES = along_axes(tk.Softmax, "plain", _X)
_IS_NUMBER = apply(tk.Equal, var("shares"), var("shares"))


@recognises(apply(tk.Select, apply(tk.Not, _IS_NUMBER), number(0), var("shares") & _SHARES))
@recognises(apply(tk.Select, _IS_NUMBER, var("shares") & _SHARES, number(0)))
def _guarded_softmax(x: Tensor, axes: tuple[int, ...], **_: object) -> Tensor:
    """That is how PyTorch empties a row whose scores are all masked."""
    return softmax(x, axes, rescues="all")


_IS_HIDDEN = apply(tk.Equal, _X, number(-math.inf))
_ALL_HIDDEN = reduced("min", _IS_HIDDEN) | apply(tk.Not, reduced("max", apply(tk.Not, _IS_HIDDEN)))


@recognises(apply(tk.Select, _ALL_HIDDEN, number(0), _SHARES))
def _safe_softmax(x: Tensor, axes: tuple[int, ...], plain: tk.Softmax) -> Tensor | None:
    """That is how PyTorch and torch-mlir decompose `_safe_softmax`."""
    return softmax(x, axes, rescues="hidden") if plain.rescues == "none" else None


@recognises(product(_SHARES, var("values")))
def _attention(x: Tensor, values: Tensor, axes: tuple[int, ...], plain: tk.Softmax) -> Tensor | None:
    return attend(x, values, rescues=plain.rescues) if axes == (x.rank - 1,) else None


def _mean(operand: Pattern) -> Pattern:
    return reduced("add", operand) / var("count")


def _spread(operand: Pattern) -> Pattern:
    return apply(tk.Sqrt, _mean(operand * operand) + number("epsilon"))


_CENTRED = _X - _mean(_X)


@recognises(_CENTRED / _spread(_CENTRED), up_to=Need.SHOWN)
@recognises(_CENTRED * (number(1) / _spread(_CENTRED)))
def _standardised(x: Tensor, axes: tuple[int, ...], count: Tensor, epsilon: float) -> Tensor | None:
    return standardise(x, axes, epsilon) if _is_size(count.value, x, axes) else None


@recognises(_X / _spread(_X), up_to=Need.SHOWN)
@recognises(_X * (number(1) / _spread(_X)))
def _scaled_by_spread(x: Tensor, axes: tuple[int, ...], count: Tensor, epsilon: float) -> Tensor | None:
    return standardise(x, axes, epsilon, centres=False) if _is_size(count.value, x, axes) else None


def _is_size(count: Value, x: Tensor, axes: tuple[int, ...]) -> bool:
    size, source = dims.product(x.shape[axis] for axis in axes), views.beneath(count)[0].producer
    if isinstance(source, tk.Cast) and isinstance(sizes := source.operands[0].producer, tk.Dims):
        return sizes.values == (size,)
    return isinstance(size, int) and known_number(count) == size


_STORED = var("stored", BYTES)
_ZERO = cast(broadcast("zero", BYTES), F32, INT32) | broadcast("zero")
_WIDE = cast(_STORED | cast(_STORED, INT32), F32)


@recognises((_WIDE | (_WIDE - _ZERO) | cast(cast(_STORED, INT32) - _ZERO, F32)) * broadcast("scale"), may_share=True)
def _dequantised(stored: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor | None:
    point = None if zero is None else _as_zero_point(zero, stored.dtype)
    return None if point is None and zero is not None else dequantise(stored, scale, point)


_STEPS = apply(tk.Round, var("x", [F32]) / broadcast("scale"))
_HELD = apply(tk.Min, apply(tk.Max, _STEPS | (_STEPS + _ZERO), number("low")), number("high"))


# The model's own rounding may be meant to the bit. Only one that a product follows is taken for a quantisation.
@recognises(cast(_HELD, *BYTES), up_to=Need.HIDDEN)
def _quantised(x: Tensor, scale: Tensor, low: float, high: float, zero: Tensor | None = None) -> Tensor | None:
    dtype = next((dtype for dtype in BYTES if (dtype.lowest, dtype.highest) == (low, high)), None)
    point = None if zero is None or dtype is None else _as_zero_point(zero, dtype)
    return None if dtype is None or (point is None and zero is not None) else quantise(x, scale, point, dtype)


def _as_zero_point(zero: Tensor, dtype: DType) -> Tensor | None:
    """In the type of what is stored, if that holds it."""
    if zero.dtype is dtype:
        return zero
    known = compact(zero).array()
    is_held = known is not None and all(dtype.lowest <= x <= dtype.highest and x == int(x) for x in known.flat)
    return compact(zero).cast(dtype) if is_held else None
