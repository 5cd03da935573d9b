"""The version of what ships, where the user states none."""

from __future__ import annotations

import hashlib
from pathlib import Path

from tensorkiln import runtime

# A local version: it meets `==1.0`, and pip tells any two apart. The letter keeps leading zeros from being dropped.
DERIVED_RELEASE = "1.0"
DIGITS = 16


def loader_sources() -> list[Path]:
    return sorted(Path(runtime.__file__).parent.glob("*.py"))


def derive_version(library: Path) -> str:
    """Changes with the library and with a wheel's loader. A library holds the digest of its weights file."""
    digest = hashlib.sha256()
    for path in (library, *loader_sources()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{DERIVED_RELEASE}+m{digest.hexdigest()[:DIGITS]}"
