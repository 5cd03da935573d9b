"""Keeps what the C toolchain builds once and every compilation needs."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

_private_folders: dict[str, Path] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("TENSORKILN_CACHE_DIR") or platformdirs.user_cache_dir("tensorkiln")).absolute()


@cache
def recipe_digest(*sources: Path) -> str:
    """Changes with the toolchain and with the files, so that a name which holds it is never stale."""
    digest = hashlib.sha256(version("ziglang").encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def built_once(name: str, build: Callable[[Path], Iterable[Path]]) -> Path:
    """A folder with the files that `build` returns. It is given a scratch folder to make them in."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    except OSError:
        return _built_privately(name, build)
    try:
        _fill(draft, build)
        draft.chmod(0o755)
        draft.rename(folder)
    except OSError:
        # Of several processes that build at once, the first to finish wins.
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def _built_privately(name: str, build: Callable[[Path], Iterable[Path]]) -> Path:
    """For a process that cannot write to the cache."""
    if name not in _private_folders:
        folder = Path(tempfile.mkdtemp(prefix="tensorkiln-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        _fill(folder, build)
        _private_folders[name] = folder
    return _private_folders[name]


def _fill(folder: Path, build: Callable[[Path], Iterable[Path]]) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for file in build(Path(scratch)):
            shutil.move(file, folder)
