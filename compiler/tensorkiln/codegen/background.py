"""Work that goes on beside the compiler's own."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def start(threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Callable[[], Result]:
    """Gives what waits for the result. Once the main thread has ended pools take no work, so that then does it."""
    try:
        return threads.submit(work).result
    except RuntimeError:
        return work
