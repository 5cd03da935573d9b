"""Work that a background thread repeats, whatever came of the last time."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorkiln_workers.refusals import UnavailableError

log = logging.getLogger(__name__)


@contextmanager
def repeating(name: str, action: Callable[[], None], seconds: float) -> Iterator[None]:
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.is_set():
            try:
                action()
            except UnavailableError as error:
                log.warning("%s failed: %s", name, error, extra={"cause": str(error.__cause__)})
            except Exception:
                log.exception("%s failed", name)
            stopped.wait(seconds)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
