"""The identity of the installed compiler."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import tensorkiln

_SHAPING_LIBRARIES = ("llvmlite", "ziglang", "onnx", "numpy", "ml_dtypes")
# The kinds of job choose the flags, the files and the verdict, so they shape a result as the compiler does.
_SHAPING_SOURCES = (Path(tensorkiln.__file__).parent, Path(__file__).parent)


@cache
def compiler_build() -> str:
    """The version and a digest of the sources, so that an edit without a release is a new build too."""
    digest = hashlib.sha256(repr([version(library) for library in _SHAPING_LIBRARIES]).encode())
    for root in _SHAPING_SOURCES:
        for source in sorted(root.rglob("*")):
            if source.is_file() and "__pycache__" not in source.parts:
                digest.update(source.relative_to(root).as_posix().encode() + b"\0" + source.read_bytes())
    return f"{version('tensorkiln')}+{digest.hexdigest()[:12]}"
