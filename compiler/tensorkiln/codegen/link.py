"""Links generated code, its weights and the runtime into a shared library."""

from __future__ import annotations

import tempfile
from pathlib import Path

from tensorkiln.codegen.descriptor import WEIGHTS_SYMBOL, Weights, describe_model
from tensorkiln.codegen.toolchain import GLIBC_STUBS, RUNTIME_OBJECT, support_folder
from tensorkiln.platforms import find_platform
from tensorkiln.runtime.signature import Signature
from tensorkiln.target import Target
from tensorkiln.zig import run_zig

# Up to this size, passing the weights through LLVM takes less time than starting an assembler.
_LARGEST_INLINE_WEIGHTS = 256 << 10


def link_library(objects: list[bytes], weights: Path, signature: Signature, target: Target, output: Path) -> None:
    """Replaces `output` atomically, so that a process which has loaded the old library keeps it."""
    support = support_folder(find_platform(target.triple))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".link-", dir=output.parent) as scratch_name:
        scratch = Path(scratch_name)
        size = weights.stat().st_size
        content = weights.read_bytes() if size <= _LARGEST_INLINE_WEIGHTS else None
        names = []
        for index, code in enumerate([describe_model("model", signature, Weights(size, content), target), *objects]):
            names.append(f"{index}.o")
            (scratch / names[-1]).write_bytes(code)
        if content is None:
            names.append(_assemble_weights(weights, target, scratch))
        options = ("-shared", "-Bsymbolic", "--gc-sections", "--eh-frame-hdr", "--threads=1", "--as-needed")
        keywords = ("-zdefs", "-znow", "-znoexecstack")
        inputs = (support / RUNTIME_OBJECT, *names, *(support / stub for stub in GLIBC_STUBS))
        run_zig("ld.lld", *options, *keywords, *inputs, "-o", "library", folder=scratch)
        (scratch / "library").replace(output)


def _assemble_weights(weights: Path, target: Target, scratch: Path) -> str:
    escaped = "".join(f"\\{byte:03o}" for byte in bytes(weights.absolute()))
    source = f"""
        .section .weights, "a"
        .globl {WEIGHTS_SYMBOL}
        .hidden {WEIGHTS_SYMBOL}
        .balign 64
        {WEIGHTS_SYMBOL}: .incbin "{escaped}"
    """
    run_zig(
        "clang",
        "-target",
        target.triple,
        "-c",
        "-x",
        "assembler",
        "-",
        "-o",
        "weights.o",
        folder=scratch,
        source=source,
    )
    return "weights.o"
