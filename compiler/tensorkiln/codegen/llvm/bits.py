"""Translations of the operations that count bits, or gather them."""

from __future__ import annotations

from tensorkiln.codegen.llvm.spelling import overload_suffix, type_text
from tensorkiln.codegen.llvm.writer import FunctionWriter, translates
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import VectorType


@translates("math.ctlz", "math.cttz", "math.ctpop")
def _count(out: FunctionWriter, operation: Operation) -> None:
    name, type = operation.name.removeprefix("math."), operation.result.type
    # The flag asks for the width, and not poison, where there is no set bit.
    arguments = [out.typed(operation.operands[0]), *([] if name == "ctpop" else ["i1 false"])]
    out.define(operation, out.call(type_text(type), f"llvm.{name}.{overload_suffix(type)}", arguments))


@translates("tk.count_lanes")
def _count_lanes(out: FunctionWriter, operation: Operation) -> None:
    (mask,) = operation.operands
    assert isinstance(mask.type, VectorType)
    packed = f"i{mask.type.shape[0]}"
    bits = out.compute(f"zext {packed} {out.compute(f'bitcast {out.typed(mask)} to {packed}')} to i64")
    out.define(operation, out.call("i64", "llvm.ctpop.i64", [f"i64 {bits}"]))


@translates("tk.compress")
def _compress(out: FunctionWriter, operation: Operation) -> None:
    type = operation.result.type
    arguments = [*map(out.typed, operation.operands), f"{type_text(type)} poison"]
    out.define(
        operation, out.call(type_text(type), f"llvm.experimental.vector.compress.{overload_suffix(type)}", arguments)
    )
