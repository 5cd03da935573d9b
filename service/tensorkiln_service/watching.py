"""Waiting on a job or a run without holding a thread."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.queries import find_job
from tensorkiln_workers.runs.queries import find_run
from tensorkiln_workers.store.run_tables import Run
from tensorkiln_workers.store.tables import Document, Job

# News can be lost, so the database is asked this often too.
_POLL_SECONDS = 1
_RUN_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Watcher:
    """Once `closing` is set, a wait ends unless its job is running, so that waits do not hold up a shutdown."""

    deployment: Deployment
    closing: threading.Event

    async def follow(self, job: Job) -> AsyncGenerator[Job | Document]:
        """The job now and at each change of state, with its progress in between."""
        loop = asyncio.get_running_loop()
        news: asyncio.Queue[Document | None] = asyncio.Queue()

        def hear(progress: Document | None) -> None:
            loop.call_soon_threadsafe(news.put_nowait, progress)

        with self.deployment.signals.listening(job.id, hear):
            state = progress = None
            while True:
                if progress is not None:
                    yield progress
                else:
                    job = await run_in_threadpool(find_job, self.deployment.database, job.project, job.id)
                    if job.has_ended:
                        # The database can be ahead of the news.
                        while not news.empty():
                            if late := news.get_nowait():
                                yield late
                    if job.state != state:
                        state = job.state
                        yield job
                    if job.has_ended or (self.closing.is_set() and job.lease is None):
                        return
                progress = None
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        progress = await news.get()

    async def wait(self, job: Job, seconds: float) -> Job:
        """The job when it ends, or as it stands when the time is up."""
        if seconds and not job.has_ended:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), aclosing(self.follow(job)) as updates:
                    async for update in updates:
                        job = update if isinstance(update, Job) else job
        return job

    async def wait_for_run(self, run: Run, seconds: float) -> Run:
        deadline = time.monotonic() + seconds
        while not run.has_ended and not self.closing.is_set() and time.monotonic() < deadline:
            await asyncio.sleep(_RUN_POLL_SECONDS)
            run = await run_in_threadpool(find_run, self.deployment.database, run.project, run.id)
        return run


async def _watcher(request: Request) -> Watcher:
    return Watcher(request.state.deployment, request.state.closing)


Watching = Annotated[Watcher, Depends(_watcher)]
