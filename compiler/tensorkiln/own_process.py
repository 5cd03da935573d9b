"""What we tune for a whole process, which we do only where it is ours: a command, a worker, a child that we fork.

In a program that calls the library, none of it is touched.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# LLVM's thread needs the interpreter between its calls, and by default waits 5 ms for it each time.
_SWITCH_SECONDS = 0.0005

_is_claimed = False


def claim() -> None:
    """Says that this process, and any that it forks, runs only our code, and one compilation at a time."""
    global _is_claimed
    _is_claimed = True
    # ONNX Runtime reports on the models that it loads to its maker, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def is_claimed() -> bool:
    return _is_claimed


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
