"""Translations of the operations on registers: `arith`, `math`, and the part of `vector` that touches no memory."""

from __future__ import annotations

from tensorkiln.codegen.llvm.spelling import number_text, overload_suffix, type_text
from tensorkiln.codegen.llvm.writer import FunctionWriter, translates
from tensorkiln.ir.attributes import Elements, Number
from tensorkiln.ir.dialects.arith import PREDICATES
from tensorkiln.ir.dialects.vector import reduction_kind
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F64, VectorType, element_of

_BINARY = {
    **{"addi": "add", "subi": "sub", "muli": "mul", "divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem"},
    **{"andi": "and", "ori": "or", "xori": "xor", "shli": "shl", "shrsi": "ashr", "shrui": "lshr"},
    **{"addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv", "remf": "frem"},
}
_CASTS = {
    **{"extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc"},
    **{name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui", "bitcast")},
}
_INTRINSICS = {
    **{"arith.maxsi": "smax", "arith.minsi": "smin", "arith.maxui": "umax", "arith.minui": "umin"},
    # `llvm.fma` would be a library call on a target without the instruction.
    **{"math.fma": "fmuladd", "math.absf": "fabs", "math.roundeven": "rint"},
    **{f"math.{name}": name for name in ("sqrt", "floor", "ceil", "round", "trunc", "copysign")},
    **{f"arith.{name}f": name for name in ("minimum", "maximum", "minnum", "maxnum")},
}
_LIBRARY = {
    "math.powf": "pow",
    **{f"math.{name}": name for name in ("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "asin", "acos")},
    **{f"math.{name}": name for name in ("atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{f"math.{name}": name for name in ("atan2", "cbrt", "erfc", "exp2", "log2", "log10")},
}


def _suffix(operation: Operation) -> str:
    return operation.name.partition(".")[2]


@translates("arith.constant")
def _constant(out: FunctionWriter, operation: Operation) -> None:
    value, dtype = operation.attributes["value"], element_of(operation.result.type)
    if isinstance(value, Elements):
        items = [f"{type_text(dtype)} {number_text(number, dtype)}" for number in value.read().tolist()]
        out.names[operation.result] = f"splat ({items[0]})" if len(set(items)) == 1 else f"<{', '.join(items)}>"
    else:
        out.names[operation.result] = number_text(value.value if isinstance(value, Number) else value, dtype)


@translates(*(f"arith.{name}" for name in _BINARY))
def _binary(out: FunctionWriter, operation: Operation) -> None:
    left, right = operation.operands
    out.define(operation, f"{_BINARY[_suffix(operation)]} {out.typed(left)}, {out.names[right]}")


@translates("arith.floordivsi")
def _floor_divide(out: FunctionWriter, operation: Operation) -> None:
    type, (left, right) = type_text(operation.result.type), (out.names[x] for x in operation.operands)
    quotient, remainder = (out.compute(f"{name} {type} {left}, {right}") for name in ("sdiv", "srem"))
    flags = type.replace(type_text(element_of(operation.result.type)), "i1")
    is_inexact = out.compute(f"icmp ne {type} {remainder}, zeroinitializer")
    is_negative = out.compute(f"icmp slt {type} {out.compute(f'xor {type} {left}, {right}')}, zeroinitializer")
    step = out.compute(f"sext {flags} {out.compute(f'and {flags} {is_inexact}, {is_negative}')} to {type}")
    out.define(operation, f"add {type} {quotient}, {step}")


@translates("arith.negf")
def _negate(out: FunctionWriter, operation: Operation) -> None:
    out.define(operation, f"fneg {out.typed(operation.operands[0])}")


@translates("arith.cmpi", "arith.cmpf")
def _compare(out: FunctionWriter, operation: Operation) -> None:
    (left, right), predicate = operation.operands, operation.attributes["predicate"]
    test = f"{operation.name[-1]}cmp {PREDICATES[operation.name][predicate]}"
    out.define(operation, f"{test} {out.typed(left)}, {out.names[right]}")


@translates("arith.select")
def _select(out: FunctionWriter, operation: Operation) -> None:
    out.define(operation, f"select {', '.join(map(out.typed, operation.operands))}")


@translates(*(f"arith.{name}" for name in _CASTS))
def _cast(out: FunctionWriter, operation: Operation) -> None:
    instruction, type = _CASTS[_suffix(operation)], type_text(operation.result.type)
    out.define(operation, f"{instruction} {out.typed(operation.operands[0])} to {type}")
    if instruction in ("fptosi", "fptoui"):
        # Out of range the result is poison, which must not reach an address or a branch.
        out.define(operation, f"freeze {out.typed(operation.result)}")


@translates("arith.index_cast", "arith.index_castui")
def _index_cast(out: FunctionWriter, operation: Operation) -> None:
    (source,), type = operation.operands, operation.result.type
    growth = element_of(type).bits - element_of(source.type).bits
    instruction = "trunc" if growth < 0 else "sext" if operation.name == "arith.index_cast" else "zext"
    widened = f"{instruction} {out.typed(source)} to {type_text(type)}"
    out.names[operation.result] = out.compute(widened) if growth else out.names[source]


@translates(*_INTRINSICS)
def _intrinsic(out: FunctionWriter, operation: Operation) -> None:
    type = operation.result.type
    name = f"llvm.{_INTRINSICS[operation.name]}.{overload_suffix(type)}"
    out.define(operation, out.call(type_text(type), name, [out.typed(x) for x in operation.operands]))


@translates(*_LIBRARY)
def _library_call(out: FunctionWriter, operation: Operation) -> None:
    type, dtype = operation.result.type, element_of(operation.result.type)
    name, scalar = _LIBRARY[operation.name] + ("" if dtype is F64 else "f"), type_text(dtype)
    if not isinstance(type, VectorType):
        out.define(operation, out.call(scalar, name, [out.typed(x) for x in operation.operands]))
        return
    result = "poison"
    for lane in range(type.shape[0]):
        arguments = [
            f"{scalar} {out.compute(f'extractelement {out.typed(x)}, i32 {lane}')}" for x in operation.operands
        ]
        element = out.compute(out.call(scalar, name, arguments))
        result = out.compute(f"insertelement {type_text(type)} {result}, {scalar} {element}, i32 {lane}")
    out.names[operation.result] = result


@translates("vector.broadcast")
def _broadcast(out: FunctionWriter, operation: Operation) -> None:
    type = operation.result.type
    assert isinstance(type, VectorType)
    text = type_text(type)
    first = out.compute(f"insertelement {text} poison, {out.typed(operation.operands[0])}, i32 0")
    out.define(operation, f"shufflevector {text} {first}, {text} poison, <{type.shape[0]} x i32> zeroinitializer")


@translates("tk.regroup")
def _regroup(out: FunctionWriter, operation: Operation) -> None:
    out.define(operation, f"bitcast {out.typed(operation.operands[0])} to {type_text(operation.result.type)}")


@translates("vector.extract")
def _extract(out: FunctionWriter, operation: Operation) -> None:
    (lane,) = operation.attributes["static_position"].values
    out.define(operation, f"extractelement {out.typed(operation.operands[0])}, i32 {lane}")


@translates("vector.shuffle")
def _shuffle(out: FunctionWriter, operation: Operation) -> None:
    picks = [f"i32 {pick}" for pick in operation.attributes["mask"].values]
    sources = ", ".join(map(out.typed, operation.operands))
    out.define(operation, f"shufflevector {sources}, <{len(picks)} x i32> <{', '.join(picks)}>")


@translates("vector.reduction")
def _reduction(out: FunctionWriter, operation: Operation) -> None:
    (source,) = operation.operands
    name = f"llvm.vector.reduce.{reduction_kind(operation)}.{overload_suffix(source.type)}"
    out.define(operation, out.call(type_text(operation.result.type), name, [out.typed(source)]))
