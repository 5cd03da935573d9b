"""What every link for a platform needs: the compiled C runtime, and the system's libraries or stubs of them.

`python -m tensorkiln.codegen.toolchain` builds them for every platform, for an installation that is read-only after.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path

from tensorkiln import runtime
from tensorkiln.codegen.build_cache import built_once, recipe_digest
from tensorkiln.targets.platforms import PLATFORMS, Platform, find_platform
from tensorkiln.targets.target import Target
from tensorkiln.targets.zig import run_zig

RUNTIME_SOURCES = Path(runtime.__file__).with_name("c")

_C_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fno-math-errno", "-fno-stack-protector")
_RUNTIME_OBJECT = "runtime.o"
_SYSTEM_FILES = {
    # Stubs, which record each library's name and glibc 2.17's version of each symbol.
    "elf": ("libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6"),
    "macho": (),
    "wasm": ("crt1-reactor.o", "libc.a", "libzigc.a", "libcompiler_rt.a"),
}


def runtime_object(platform: Platform) -> Path:
    digest = recipe_digest(Path(__file__), *RUNTIME_SOURCES.glob("*.[ch]"))
    return built_once(f"runtime-{platform.zig_target}-{digest}", partial(_compile_runtime, platform)) / _RUNTIME_OBJECT


def system_files(platform: Platform) -> list[Path]:
    """Cached apart from the runtime, since WebAssembly's C library takes most of a minute to build."""
    if not (names := _SYSTEM_FILES[platform.object_format]):
        return []
    digest = recipe_digest(Path(__file__))
    folder = built_once(f"system-{platform.zig_target}-{digest}", partial(_build_system_files, platform))
    return [folder / name for name in names]


def warm(target: Target) -> None:
    """Fills the cache for a target, on behalf of processes that may only read it."""
    _fill_cache(find_platform(target.triple))


def _fill_cache(platform: Platform) -> None:
    runtime_object(platform)
    system_files(platform)


def _compile_runtime(platform: Platform, scratch: Path) -> list[Path]:
    includes = (f'#include "{source.name}"\n' for source in sorted(RUNTIME_SOURCES.glob("*.c")))
    (scratch / "runtime.c").write_text("".join(includes))
    layout = ("-ffunction-sections", "-fdata-sections", *(() if platform.object_format == "wasm" else ("-fPIC",)))
    source = ("-I", RUNTIME_SOURCES, "-cflags", *_C_FLAGS, "--", "runtime.c")
    run_zig("build-obj", *platform.zig_options, *layout, *source, f"-femit-bin={_RUNTIME_OBJECT}", folder=scratch)
    return [scratch / _RUNTIME_OBJECT]


def _build_system_files(platform: Platform, scratch: Path) -> list[Path]:
    """Zig builds them in its own cache when it links anything."""
    (scratch / "empty.c").touch()
    if platform.object_format == "wasm":
        run_zig("build-exe", "-mexec-model=reactor", *platform.zig_options, "-fcompiler-rt", "empty.c", folder=scratch)
    else:
        run_zig("build-lib", "-dynamic", *platform.zig_options, "empty.c", folder=scratch)
    return [min(scratch.rglob(name)) for name in _SYSTEM_FILES[platform.object_format]]


if __name__ == "__main__":
    for each in PLATFORMS:
        _fill_cache(each)
