"""Translations of the operations that count bits, which only users' own functions have."""

from __future__ import annotations

from tensorkiln.codegen.llvm.spelling import overload_suffix, type_text
from tensorkiln.codegen.llvm.writer import FunctionWriter, translates
from tensorkiln.ir.operations import Operation


@translates("math.ctlz", "math.cttz", "math.ctpop")
def _count(out: FunctionWriter, operation: Operation) -> None:
    name, type = operation.name.removeprefix("math."), operation.result.type
    # The flag asks for the width, and not poison, where there is no set bit.
    arguments = [out.typed(operation.operands[0]), *([] if name == "ctpop" else ["i1 false"])]
    out.define(operation, out.call(type_text(type), f"llvm.{name}.{overload_suffix(type)}", arguments))
