"""What every link for a platform needs: the compiled C runtime, and the system's libraries or stubs of them."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

from tensorkiln import runtime
from tensorkiln.platforms import Platform, find_platform
from tensorkiln.target import Target
from tensorkiln.zig import run_zig

RUNTIME_SOURCES = Path(runtime.__file__).with_name("c")
RUNTIME_OBJECT = "runtime.o"
SYSTEM_FILES = {
    # Stubs, which record each library's name and glibc 2.17's version of each symbol.
    "elf": ("libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6"),
    "macho": (),
    "wasm": ("crt1-reactor.o", "libc.a", "libzigc.a", "libcompiler_rt.a"),
}

C_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fno-math-errno", "-fno-stack-protector")


def cache_folder() -> Path:
    return Path(os.environ.get("TENSORKILN_CACHE_DIR") or platformdirs.user_cache_dir("tensorkiln")).absolute()


def warm(target: Target) -> None:
    """Fills the cache for a target, on behalf of processes that may only read it."""
    support_folder(find_platform(target.triple))


def support_folder(platform: Platform) -> Path:
    """The folder with the platform's runtime and stubs, which is built on first use."""
    folder = cache_folder() / f"{platform.zig_target}-{_recipe_digest()}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    except OSError:
        return _private_support_folder(platform)
    try:
        _build(platform, draft)
        draft.chmod(0o755)
        draft.rename(folder)
    except OSError:
        # Of several processes that build at once, the first to finish wins.
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


@cache
def _private_support_folder(platform: Platform) -> Path:
    """For a process that cannot write to the cache."""
    folder = Path(tempfile.mkdtemp(prefix="tensorkiln-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    _build(platform, folder)
    return folder


@cache
def _recipe_digest() -> str:
    digest = hashlib.sha256(version("ziglang").encode())
    for source in (Path(__file__), *sorted(RUNTIME_SOURCES.glob("*.[ch]"))):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _build(platform: Platform, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch_name:
        scratch = Path(scratch_name)
        includes = (f'#include "{source.name}"\n' for source in sorted(RUNTIME_SOURCES.glob("*.c")))
        (scratch / "runtime.c").write_text("".join(includes))
        layout = ("-ffunction-sections", "-fdata-sections", *(() if platform.object_format == "wasm" else ("-fPIC",)))
        source = ("-I", RUNTIME_SOURCES, "-cflags", *C_FLAGS, "--", "runtime.c")
        run_zig("build-obj", *platform.zig_options, *layout, *source, f"-femit-bin={RUNTIME_OBJECT}", folder=scratch)
        shutil.move(scratch / RUNTIME_OBJECT, folder)
        # Zig builds the system's files in its cache when it links anything.
        (scratch / "empty.c").touch()
        if platform.object_format == "elf":
            run_zig("build-lib", "-dynamic", *platform.zig_options, "empty.c", folder=scratch)
        elif platform.object_format == "wasm":
            run_zig(
                "build-exe", "-mexec-model=reactor", *platform.zig_options, "-fcompiler-rt", "empty.c", folder=scratch
            )
        for name in SYSTEM_FILES[platform.object_format]:
            shutil.move(min(scratch.rglob(name)), folder)
