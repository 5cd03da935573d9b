"""Rules for `arith` and `math`."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.ir.attributes import Elements, NonFinite, Number
from tensorkiln.ir.dialects import arith
from tensorkiln.ir.dialects import math as math_dialect
from tensorkiln.ir.dialects.rules import FLOATS, with_element
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import DTYPES, F32, Type, element_of
from tensorkiln.passes.legalise.rewriter import Rewriter, rewrites

_DIVISIONS = ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")
_SHIFTS = ("shli", "shrsi", "shrui")
_FLOAT_MATH = [f"math.{name}" for name, (_, family) in math_dialect.SIGNATURES.items() if family is FLOATS]


@rewrites("arith.constant")
def _constant(out: Rewriter, operation: Operation) -> list[Value]:
    value, type = operation.attributes["value"], out.plan.register(operation.result.type)
    dtype = element_of(type)
    if isinstance(value, Elements):
        with np.errstate(over="ignore"):
            return [out.literal(Elements.of(value.read().astype(dtype.numpy), type), type)]
    if isinstance(value, bool):
        return [out.literal(value, type)]
    if isinstance(value.value, NonFinite) and math.isnan(value.value) and value.dtype is dtype:
        bits = out.constant(value.value.bits, DTYPES[f"i{dtype.bits}"])
        return [out.op("arith.bitcast", bits, type=type)]
    return [_resized(out, out.literal(Number(value.value, value.dtype), value.dtype), type)]


def _resized(out: Rewriter, value: Value, type: Type) -> Value:
    """A float at another width."""
    if value.type == type:
        return value
    return out.op(
        "arith.extf" if element_of(type).bits > element_of(value.type).bits else "arith.truncf", value, type=type
    )


def _widened(out: Rewriter, value: Value) -> Value:
    """16-bit floats are computed in f32, which holds enough digits to round them correctly."""
    return _resized(out, value, with_element(value.type, F32)) if element_of(value.type).bits < F32.bits else value


def apply(out: Rewriter, name: str, *operands: Value) -> Value:
    """An operation whose operands and result have one type."""
    type = operands[0].type
    if not element_of(type).is_float:
        return out.op(name, *operands)
    wide = [_widened(out, operand) for operand in operands]
    if name == "math.rsqrt":
        result = out.op("arith.divf", out.constant(1.0, wide[0].type), out.op("math.sqrt", *wide))
    else:
        result = out.op("math.fma" if name == "vector.fma" else name, *wide)
    return _resized(out, result, type)


@rewrites(
    *(f"arith.{name}" for name in (*arith.INTEGER_BINARY, *arith.FLOAT_BINARY) if name not in _DIVISIONS + _SHIFTS),
    *_FLOAT_MATH,
    *("arith.negf", "vector.fma", "math.ctlz", "math.cttz", "math.ctpop"),
)
def _elementwise(out: Rewriter, operation: Operation) -> list[Value]:
    return [apply(out, operation.name, *out.flat(operation.operands))]


@rewrites("math.absi")
def _magnitude(out: Rewriter, operation: Operation) -> list[Value]:
    (x,) = out.flat(operation.operands)
    return [out.op("arith.maxsi", x, out.op("arith.subi", out.constant(0, x.type), x))]


@rewrites(*(f"arith.{name}" for name in _SHIFTS))
def _shift(out: Rewriter, operation: Operation) -> list[Value]:
    """A shift by the width or more is poison, which must not decide a bounds check. It shifts every bit out."""
    x, amount = out.flat(operation.operands)
    last = out.constant(element_of(x.type).bits - 1, x.type)
    shifted = out.op(operation.name, x, out.op("arith.minui", amount, last))
    if operation.name == "arith.shrsi":
        return [shifted]
    return [out.op("arith.select", out.compare("ule", amount, last), shifted, out.constant(0, x.type))]


@rewrites(*(f"arith.{name}" for name in _DIVISIONS))
def _divide(out: Rewriter, operation: Operation) -> list[Value]:
    (x, y), name = out.flat(operation.operands), operation.name
    out.require(out.compare("ne", y, 0), "division by zero")
    if name == "arith.remsi":
        y = out.op("arith.select", out.compare("eq", y, -1), out.constant(1, y.type), y)
    elif name.endswith("si"):
        lowest = -(1 << element_of(x.type).bits - 1)
        fits = out.op("arith.ori", out.compare("ne", x, lowest), out.compare("ne", y, -1))
        out.require(fits, f"{lowest} divided by -1 overflows")
    if not name.startswith("arith.ceil"):
        return [out.op(name, x, y)]
    floor = out.op("arith.floordivsi" if name.endswith("si") else "arith.divui", x, y)
    is_exact = out.compare("eq", out.op("arith.muli", floor, y), x)
    return [out.op("arith.select", is_exact, floor, out.op("arith.addi", floor, out.constant(1, x.type)))]


@rewrites("arith.cmpi", "arith.cmpf")
def _compare(out: Rewriter, operation: Operation) -> list[Value]:
    operands = out.flat(operation.operands)
    operands = [_widened(out, x) for x in operands] if operation.name == "arith.cmpf" else operands
    return [out.op(operation.name, *operands, type=operation.result.type, predicate=operation.attributes["predicate"])]


@rewrites("arith.select")
def _select(out: Rewriter, operation: Operation) -> list[Value]:
    condition, if_true, if_false = operation.operands
    sides = zip(out.flat([if_true]), out.flat([if_false]), strict=True)
    return [out.op("arith.select", out[condition], *pair) for pair in sides]


@rewrites(*(f"arith.{name}" for name in arith.CASTS))
def _cast(out: Rewriter, operation: Operation) -> list[Value]:
    (source,), written = operation.operands, operation.result.type
    value, type = out[source], out.plan.register(written)
    if operation.name in ("arith.extf", "arith.truncf"):
        return [_resized(out, value, type)]
    if operation.name == "arith.bitcast":
        # The bits of a demoted f64 are still those of an f64.
        return [_resized(out, out.op(operation.name, _resized(out, value, source.type), type=written), type)]
    if operation.name in ("arith.fptosi", "arith.fptoui"):
        value = _widened(out, value)
    return [out.op(operation.name, value, type=type)]
