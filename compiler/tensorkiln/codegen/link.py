"""Links generated code, its weights and the runtime into a library."""

from __future__ import annotations

import errno
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tensorkiln.codegen.descriptor import WEIGHTS_SECTION, WEIGHTS_SYMBOL, describe_model
from tensorkiln.codegen.object_files import (
    fill_section,
    rename_symbols,
    reserve_section,
    start_library,
    write_with_section,
)
from tensorkiln.codegen.program import Program
from tensorkiln.codegen.toolchain import runtime_object, system_files
from tensorkiln.codegen.weights import HUGE_PAGE
from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.runtime.abi import WEIGHTS_SUFFIX
from tensorkiln.targets.zig import assemble_file, run_zig

_ELF_OPTIONS = ("-shared", "-Bsymbolic", "--gc-sections", "--eh-frame-hdr", "--as-needed", "-zdefs", "-znow")
# A library with this much in weights spends a little more on room, so that they lie in huge pages.
_WORTH_HUGE_PAGES = 8 * HUGE_PAGE
_WASM_OPTIONS = ("--entry=_initialize", "--export-dynamic", "--export=malloc", "--export=free", "--strip-all")
_WASM_STACK = ("--stack-first", "-zstack-size=8388608")


@contextmanager
def weights_ahead(program: Program, output: Path) -> Iterator[Path | None]:
    """A draft of the library with its weights in place, if that is worth making while LLVM is still at work."""
    if program.platform.object_format != "elf" or program.has_weights_file or program.weights_bytes < _WORTH_HUGE_PAGES:
        yield None
        return
    with _scratch_beside(output) as scratch:
        start_library(scratch / "draft", program.weights)
        yield scratch / "draft"


def link_shared(program: Program, output: Path, draft: Path | None = None) -> None:
    """Replaces `output` atomically, so that a process which has loaded the old library keeps it."""
    platform = program.platform
    if program.has_weights_file and platform.object_format == "wasm":
        raise UnsupportedError("unsupported-target", "a WebAssembly module cannot have its weights in a separate file")
    system = system_files(platform)
    library = platform.library_name(program.name)
    with nullcontext(draft.parent) if draft else _scratch_beside(output) as scratch:
        digest = _write_weights_file(program, scratch / "weights") if program.has_weights_file else ""
        inputs = _write_objects(program, scratch, digest, is_static=False)
        match platform.object_format:
            case "elf":
                (scratch / "layout").write_text(_weights_last(f"ALIGN({HUGE_PAGE})" if draft else ""))
                options = ("-znoexecstack", "--threads=1", "--script=layout")
                run_zig("ld.lld", *_ELF_OPTIONS, *options, *inputs, *system, "-o", library, folder=scratch)
                if program.weights_bytes and not program.has_weights_file:
                    fill_section(scratch / library, WEIGHTS_SECTION, program.weights, draft)
            case "macho":
                options = ("-install_name", f"@rpath/{library}", f"-femit-bin={library}")
                run_zig(
                    "build-lib", "-dynamic", "-dead_strip", *platform.zig_options, *options, *inputs, folder=scratch
                )
            case "wasm":
                options = ("--fatal-warnings", "--threads=1", "--no-demangle")
                run_zig(
                    "wasm-ld", *_WASM_OPTIONS, *_WASM_STACK, *options, *inputs, *system, "-o", library, folder=scratch
                )
        if program.has_weights_file:
            shutil.move(scratch / "weights", f"{output}{WEIGHTS_SUFFIX}")
        # A rename, but for Landlock before Linux 5.19, which forbids that between folders.
        shutil.move(scratch / library, output)


def link_static(program: Program, library: Path, output: Path) -> None:
    """`library` is what `link_shared` wrote. The two share its weights file, if it has one."""
    digest = _read_digest(program, Path(f"{library}{WEIGHTS_SUFFIX}")) if program.has_weights_file else ""
    with _scratch_beside(output) as scratch:
        archive_format = "darwin" if program.platform.object_format == "macho" else "gnu"
        inputs = _write_objects(program, scratch, digest, is_static=True)
        run_zig("ar", f"--format={archive_format}", "rcsD", "archive", *inputs, folder=scratch)
        shutil.move(scratch / "archive", output)


def library_files(program: Program, library: Path) -> dict[str, Path]:
    """What `link_shared` wrote, under the names that it ships with."""
    suffixes = ("", WEIGHTS_SUFFIX) if program.has_weights_file else ("",)
    return {program.platform.library_name(program.name) + suffix: Path(f"{library}{suffix}") for suffix in suffixes}


def _weights_last(address: str) -> str:
    return f"SECTIONS {{ {WEIGHTS_SECTION} {address} : {{ *({WEIGHTS_SECTION}) }} }} INSERT AFTER .bss"


@contextmanager
def _scratch_beside(output: Path) -> Iterator[Path]:
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, "the output is a folder", str(output))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".link-", dir=output.parent) as scratch:
        yield Path(scratch)


def _write_objects(program: Program, scratch: Path, weights_digest: str, *, is_static: bool) -> list[str]:
    """Returns the files' names, which hold nothing of this machine, since linkers record them."""
    platform = program.platform
    objects = {
        "description.o": describe_model(program, weights_digest),
        "runtime.o": runtime_object(platform).read_bytes(),
        **{f"code{index}.o": code for index, code in enumerate(program.objects)},
    }

    def rename(symbol: str) -> str:
        # A static library's hidden symbols can collide too. A WebAssembly module is its own namespace.
        if platform.object_format == "wasm":
            return symbol
        return re.sub(r"^(model_|(?=tk_))", f"{program.name}_", symbol)

    for name, code in objects.items():
        if platform.object_format != "wasm":
            code = rename_symbols(code, rename)
        holds_weights = name == "description.o" and platform.object_format == "elf" and not program.has_weights_file
        if holds_weights and is_static:
            write_with_section(code, WEIGHTS_SECTION, program.weights, scratch / name)
        elif holds_weights and program.weights_bytes:
            (scratch / name).write_bytes(reserve_section(code, WEIGHTS_SECTION, program.weights_bytes))
        else:
            (scratch / name).write_bytes(code)
    if program.has_weights_file or platform.object_format == "elf":
        return list(objects)
    with (scratch / "weights").open("wb") as file:
        program.weights.write(file)
    assemble_file(scratch / "weights", rename(WEIGHTS_SYMBOL), platform, scratch / "weights.o")
    return [*objects, "weights.o"]


def _write_weights_file(program: Program, output: Path) -> str:
    """The file ends with the blob's digest, which its library holds too."""
    with output.open("w+b") as file:
        program.weights.write(file)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        file.write(digest.encode())
    return digest


def _read_digest(program: Program, weights_file: Path) -> str:
    with weights_file.open("rb") as file:
        file.seek(program.weights_bytes)
        return file.read().decode()
