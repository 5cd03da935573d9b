"""The version of what ships, where the user states none."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from tensorkiln import runtime

# A local version: it meets `==1.0`, and pip tells any two apart. The letter keeps leading zeros from being dropped.
_DERIVED = "1.0+m"
_DIGITS = 16
_DERIVED_WHEEL = re.compile(rf"(\w+)-{re.escape(_DERIVED)}[0-9a-f]{{{_DIGITS}}}-(.+\.whl)")


def loader_sources() -> list[Path]:
    return sorted(Path(runtime.__file__).parent.glob("*.py"))


def derive_version(library: Path) -> str:
    """Changes with the library and with a wheel's loader. A library holds the digest of its weights file."""
    digest = hashlib.sha256()
    for path in (library, *loader_sources()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _DERIVED + digest.hexdigest()[:_DIGITS]


def remove_replaced_wheels(wheel: Path) -> None:
    """Derived versions have no order, so of several in a folder `pip --find-links` would take any one."""
    if ours := _DERIVED_WHEEL.fullmatch(wheel.name):
        for other in wheel.parent.iterdir():
            theirs = _DERIVED_WHEEL.fullmatch(other.name)
            if theirs and theirs.groups() == ours.groups() and other != wheel:
                other.unlink(missing_ok=True)
