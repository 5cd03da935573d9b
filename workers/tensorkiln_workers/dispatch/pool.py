"""The embedded service's workers: threads of `serve`, each supervising one child at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tensorkiln_workers.dispatch.tickets import LocalTickets
from tensorkiln_workers.worker import Worker


@contextmanager
def working_in_threads(worker: Worker, tickets: LocalTickets, count: int) -> Iterator[None]:
    def work() -> None:
        while not worker.is_draining:
            worker.run_jobs()
            tickets.take()

    threads = [threading.Thread(target=work, name=f"worker-{index}") for index in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        worker.drain()
        tickets.issue(count)
        for thread in threads:
            thread.join()
