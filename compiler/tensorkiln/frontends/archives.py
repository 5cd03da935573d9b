"""Unpacks zip and tar archives that users send, within stated limits."""

from __future__ import annotations

import errno
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from tensorkiln.diagnostics import InvalidError, LimitError

MAX_FILES = 100_000
MAX_UNPACKED_BYTES = 32 << 30
# Weights hardly compress, while text and test data do. So a small archive may grow this large, and no archive may
# grow beyond it by more than the ratio.
FREELY_UNPACKED_BYTES = 1 << 30
MAX_COMPRESSION_RATIO = 200

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\x00")
# zipfile raises RuntimeError for a password, and its subclass NotImplementedError for an unknown method.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


class Unpacked:
    """An archive's files in a temporary folder, which goes when this object does."""

    def __init__(self, archive: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tensorkiln-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        unpack(archive, self.folder)


def is_archive(path: Path) -> bool:
    head = _read_head(path)
    return head.startswith(_ZIP_MAGIC + _COMPRESSED_MAGIC) or head[257:263] in (b"ustar\0", b"ustar ")


def unpack(archive: Path, folder: Path, ceiling: int | None = None) -> None:
    """Writes the archive's regular files under `folder`. Links and paths that leave it are refused."""
    ceiling = ceiling or int(os.environ.get("TENSORKILN_MAX_UNPACKED_BYTES") or MAX_UNPACKED_BYTES)
    limit = min(ceiling, max(FREELY_UNPACKED_BYTES, archive.stat().st_size * MAX_COMPRESSION_RATIO))
    members = _zip_members if _read_head(archive).startswith(_ZIP_MAGIC) else _tar_members
    total = 0
    try:
        for count, (name, size, contents) in enumerate(members(archive), 1):
            total += size
            if count > MAX_FILES:
                raise LimitError("archive-limit", f"the archive holds more than {MAX_FILES:,} files")
            if total > limit:
                raise LimitError("archive-limit", f"the archive unpacks to more than its limit of {limit >> 20:,} MiB")
            target = path_within(folder, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(contents, file)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise LimitError("archive-limit", f"cannot unpack the archive: {error.strerror}") from None
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
        raise InvalidError("bad-archive", f"cannot unpack the archive: {reason.rstrip(':')}") from None


def path_within(root: Path, name: str, start: str = "") -> Path:
    """The path `name`, relative to the folder `start` under `root`. It may be written with either slash."""
    relative = posixpath.normpath(posixpath.join(start, name.replace("\\", "/")))
    if PureWindowsPath(name).anchor or relative.partition("/")[0] in ("", "..") or "\0" in name:
        message = f"the path '{name}' leaves the folder that the model came in"
        raise InvalidError("unsafe-path", message, help="use a relative path that stays inside it")
    return root / relative


def visible_files(folder: Path) -> list[Path]:
    """The files under a folder, without hidden ones and the shadow copies that macOS adds to archives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _zip_members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as contents:
                    yield member.filename, member.file_size, contents


def _tar_members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isdir():
                continue
            contents = archive.extractfile(member) if member.isfile() else None
            if contents is None:
                message = f"'{member.name}' in the archive is a link or a device"
                raise InvalidError("unsafe-path", message, help="pack the files themselves: tar --dereference")
            yield member.name, member.size, contents
