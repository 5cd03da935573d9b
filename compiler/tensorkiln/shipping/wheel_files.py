"""A wheel as a file: how it is packed, and how it takes the place of earlier ones in its folder."""

from __future__ import annotations

import base64
import hashlib
import io
import re
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from tensorkiln.shipping.versions import DERIVED_RELEASE, DIGITS

REPLACED_FOLDER = "replaced-wheels"
_DERIVED_WHEEL = re.compile(
    rf"(?P<name>\w+)-(?P<version>{re.escape(DERIVED_RELEASE)}\+(?:(?P<count>\d{{1,9}})\.)?"
    rf"(?P<hash>m[0-9a-f]{{{DIGITS}}}))-(?P<tag>.+\.whl)"
)


def pack_wheel(wheel: Path, files: Mapping[str, Path | str]) -> None:
    """Adds the RECORD."""
    record_path = "-".join(wheel.name.split("-")[:2]) + ".dist-info/RECORD"
    with zipfile.ZipFile(wheel, "w") as archive:
        records = [_add(archive, path, content) for path, content in files.items()]
        _add(archive, record_path, "".join(records) + f"{record_path},,\n")


def succeed_earlier_wheels(wheel: Path) -> Path:
    """Hashes have no order, so `pip install -U NAME` might keep the old model. A count before the hash gives one.

    The earlier wheels move aside, so that `NAME-*.whl` is this one. Gives its path, and leaves any other file alone.
    """
    ours = _DERIVED_WHEEL.fullmatch(wheel.name)
    if ours is None:
        return wheel
    others = (_DERIVED_WHEEL.fullmatch(other.name) for other in wheel.parent.iterdir() if other != wheel)
    earlier = [other for other in others if other and other.group("name", "tag") == ours.group("name", "tag")]
    if not earlier:
        return wheel
    last = max(earlier, key=lambda other: int(other["count"] or 1))
    is_repeat = last["count"] and last["hash"] == ours["hash"]
    version = last["version"] if is_repeat else f"{DERIVED_RELEASE}+{int(last['count'] or 1) + 1}.{ours['hash']}"
    successor = _with_version(wheel, ours["version"], version)
    for name in {other.string for other in earlier} - {successor.name}:
        (wheel.parent / REPLACED_FOLDER).mkdir(exist_ok=True)
        wheel.with_name(name).replace(wheel.parent / REPLACED_FOLDER / name)
    return successor


def _with_version(wheel: Path, old: str, new: str) -> Path:
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch, zipfile.ZipFile(wheel) as archive:
        files: dict[str, Path | str] = {}
        for member in archive.namelist():
            if member.endswith(("/__init__.py", "/METADATA")):
                files[member.replace(old, new)] = archive.read(member).decode().replace(old, new)
            elif not member.endswith("/RECORD"):
                files[member.replace(old, new)] = Path(archive.extract(member, scratch))
        pack_wheel(successor := wheel.with_name(wheel.name.replace(old, new)), files)
    wheel.unlink()
    return successor


def _add(archive: zipfile.ZipFile, path: str, content: Path | str) -> str:
    """Streams a file in, with the format's earliest date so that builds repeat. Returns its line of RECORD."""
    entry = zipfile.ZipInfo(path)
    entry.external_attr = 0o100644 << 16
    entry.file_size = content.stat().st_size if isinstance(content, Path) else len(content.encode())
    digest = hashlib.sha256()
    source = content.open("rb") if isinstance(content, Path) else io.BytesIO(content.encode())
    with source, archive.open(entry, "w") as member:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            member.write(chunk)
    return f"{path},sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')},{entry.file_size}\n"
