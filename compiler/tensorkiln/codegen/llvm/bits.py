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


@translates("tk.lane_bits")
def _lane_bits(out: FunctionWriter, operation: Operation) -> None:
    (mask,) = operation.operands
    assert isinstance(mask.type, VectorType)
    packed = f"i{mask.type.shape[0]}"
    out.define(operation, f"zext {packed} {out.compute(f'bitcast {out.typed(mask)} to {packed}')} to i64")
