"""What we tune for a whole process, which we do only where it is ours: a command, a worker, a child that we fork.

In a program that calls the library, none of it is touched.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

# LLVM's thread needs the interpreter between its calls, and by default waits 5 ms for it each time.
_SWITCH_SECONDS = 0.0005
# `onnx` imports both as it starts, and looks inside them only later. The second is its table of the first's types.
_SLOW_TO_IMPORT = ("ml_dtypes", "onnx._mapping")

_is_claimed = False


def claim() -> None:
    """Says that this process, and any that it forks, runs only our code, and one compilation at a time."""
    global _is_claimed
    _is_claimed = True
    # ONNX Runtime reports on the models that it loads to its maker, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def is_claimed() -> bool:
    return _is_claimed


def import_narrow_types_lazily() -> None:
    """Has `ml_dtypes` load when it is first used, which for most models is never.

    Version 0.7 registers its promotion rules one by one, and NumPy before 2.5 compares each with all the earlier ones.
    That takes as long as compiling a small model. NumPy 2.5 needs Python 3.12, and with it this can go.
    """
    if _LazyFinder not in sys.meta_path:
        sys.meta_path.insert(0, _LazyFinder)


class _LazyFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SLOW_TO_IMPORT else None
        if spec is not None and spec.loader is not None:
            spec.loader = LazyLoader(spec.loader)
        return spec


@contextmanager
def tuned_for_compiling() -> Iterator[None]:
    """Nearly all of the IR lives to the end, so looking through it for garbage only makes a large model slow."""
    if not _is_claimed:
        yield
        return
    was_collecting, usual_switch = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual_switch)
        if was_collecting:
            gc.enable()
