"""Gives a compilation any of the integer instructions. One that this machine lacks is spelled in plain vectors."""

from contextlib import contextmanager
from unittest import mock

from tensorkiln.codegen.llvm import writer
from tensorkiln.kernels.dots import INSTRUCTIONS, Instruction
from tensorkiln.targets.target import resolve_target


@contextmanager
def with_instructions(names):
    host, native = resolve_target(), writer._TRANSLATORS["tk.dot"]
    present = {entry.name for entry in INSTRUCTIONS if entry.is_on(host)}

    def translate(out, operation):
        is_native = (
            operation.attributes["instruction"] in present and out.module.target.vector_bytes == host.vector_bytes
        )
        (native if is_native else _in_plain_vectors)(out, operation)

    with (
        mock.patch.object(Instruction, "is_on", lambda instruction, _: instruction.name in names),
        mock.patch.dict(writer._TRANSLATORS, {"tk.dot": translate}),
    ):
        yield


def _in_plain_vectors(out, operation):
    instruction = next(entry for entry in INSTRUCTIONS if entry.name == operation.attributes["instruction"])
    (lanes,), (rows, weights, total) = operation.result.type.shape, operation.operands
    type, bits = f"<{lanes} x i32>", instruction.rows.bits

    def member(word, dtype, position):
        top = out.compute(f"shl {out.typed(word)}, splat (i32 {32 - bits * (position + 1)})")
        return out.compute(f"{'ashr' if dtype.lowest < 0 else 'lshr'} {type} {top}, splat (i32 {32 - bits})")

    products = [
        out.compute(f"mul {type} {member(rows, instruction.rows, at)}, {member(weights, instruction.weights, at)}")
        for at in range(instruction.group)
    ]
    result = out.names[total]
    for even, odd in zip(products[::2], products[1::2], strict=True):
        pair = out.compute(f"add {type} {even}, {odd}")
        for name, end in (("smax", -(2**15)), ("smin", 2**15 - 1)) if instruction.saturates else ():
            pair = out.compute(
                out.call(type, f"llvm.{name}.v{lanes}i32", [f"{type} {pair}", f"{type} splat (i32 {end})"])
            )
        result = out.compute(f"add {type} {result}, {pair}")
    out.names[operation.result] = result
