"""Translations of `tk.dot` to each target's intrinsics."""

from __future__ import annotations

from tensorkiln.codegen.llvm.spelling import type_text
from tensorkiln.codegen.llvm.writer import FunctionWriter, translates
from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import VectorType
from tensorkiln.kernels.dots import INSTRUCTIONS

# By the number of 32-bit lanes.
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


@translates("tk.dot")
def _dot(out: FunctionWriter, operation: Operation) -> None:
    type, instruction = operation.result.type, operation.attributes.get("instruction")
    lanes = type.shape[0] if isinstance(type, VectorType) else 1
    if (
        not any(entry.name == instruction and entry.is_on(out.module.target) for entry in INSTRUCTIONS)
        or 4 * lanes != out.module.target.vector_bytes
    ):
        raise UnsupportedError("unsupported-operation", f"the target has no instruction {instruction!r} of this width")
    words, halves = f"<{lanes} x i32>", f"<{2 * lanes} x i16>"
    narrow = halves if instruction == "pmaddwd" else f"<{4 * lanes} x i8>"
    factors = [f"{narrow} {out.compute(f'bitcast {out.typed(x)} to {narrow}')}" for x in operation.operands[:2]]
    total = out.typed(operation.operands[2])
    if instruction in ("vpdpbusd", "sdot"):
        name = f"x86.avx512.vpdpbusd.{32 * lanes}" if instruction == "vpdpbusd" else "aarch64.neon.sdot.v4i32.v16i8"
        out.define(operation, out.call(words, f"llvm.{name}", [total, *factors]))
        return
    if instruction == "pmaddubsw":
        pairs = out.compute(out.call(halves, f"llvm.x86.{_PMADDUBSW[lanes]}", factors))
        factors = [f"{halves} {pairs}", f"{halves} splat (i16 1)"]
    out.define(operation, f"add {total}, {out.compute(out.call(words, f'llvm.x86.{_PMADDWD[lanes]}', factors))}")


@translates("tk.widen_bytes")
def _widen_bytes(out: FunctionWriter, operation: Operation) -> None:
    type = operation.result.type
    assert isinstance(type, VectorType)
    narrow, wide = (f"<{2 * type.shape[0]} x i{bits}>" for bits in (8, 16))
    widened = out.compute(
        f"sext {narrow} {out.compute(f'bitcast {out.typed(operation.operands[0])} to {narrow}')} to {wide}"
    )
    out.define(operation, f"bitcast {wide} {widened} to {type_text(type)}")
