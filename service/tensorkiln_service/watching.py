"""Waiting on jobs and runs. One task looks at the database for all who wait, when a signal tells it to."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from sqlalchemy import bindparam, select

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.queries import WHOLE_JOB
from tensorkiln_workers.refusals import NotFoundError, UnavailableError
from tensorkiln_workers.store.database import Database, in_batches
from tensorkiln_workers.store.run_tables import Run
from tensorkiln_workers.store.tables import Document, Job, JobState

log = logging.getLogger(__name__)

Subject = TypeVar("Subject", Job, Run)
# A job or a run in a new state, or a job's progress.
Update = Job | Run | Document
# Those whose state is not the one that a waiter knows, with None for one that was deleted.
_Changes = dict[str, Job | Run | None]

# News can be lost, so the states of all that is waited on are read this often too, in one query.
_POLL_SECONDS = 1
# Built once, since each new waiter asks it.
_STATES = {
    table: select(table.id, table.state).where(table.id.in_(bindparam("ids", expanding=True))) for table in (Job, Run)
}


@dataclass(eq=False)
class _Waiter:
    """`subject` is the latest that it was told of."""

    subject: Job | Run
    updates: list[Update] = field(default_factory=list)
    is_gone: bool = False
    is_dismissed: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Watcher:
    """Once `closing` is set, a wait ends unless its job is running, so that waits do not hold up a shutdown."""

    def __init__(self, deployment: Deployment, closing: threading.Event) -> None:
        self._deployment, self._closing = deployment, closing
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[str, set[_Waiter]] = {}
        self._runs: set[str] = set()
        self._in_doubt: set[str] = set()
        self._progress: dict[str, list[Document]] = defaultdict(list)
        self._stirred = asyncio.Event()

    async def follow(self, subject: Job | Run, idle_seconds: float | None = None) -> AsyncGenerator[list[Update]]:
        """The subject now, and then whatever has happened since the last list. It is empty after `idle_seconds`."""
        if subject.has_ended:
            yield [subject]
            return
        with self._waiting(subject) as waiter:
            yield [subject]
            while waiter.updates or not waiter.is_dismissed:
                with suppress(TimeoutError):
                    async with asyncio.timeout(idle_seconds):
                        await waiter.woken.wait()
                waiter.woken.clear()
                updates, waiter.updates = waiter.updates, []
                yield updates
            if waiter.is_gone:
                raise NotFoundError(f"{type(subject).__name__.lower()} {subject.id} was deleted")

    def queued_job(self, project: str, id: str) -> Job | None:
        """As another waiter knows it. Such a job can change only its state, of which a new waiter is told too."""
        for waiter in islice(self._waiters.get(id, ()), 1):
            if isinstance(job := waiter.subject, Job) and (job.project, job.state) == (project, JobState.QUEUED):
                return job
        return None

    async def wait(self, subject: Subject, seconds: float) -> Subject:
        """The job or the run when it ends, or as it stands when the time is up."""
        if not seconds or subject.has_ended:
            return subject
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(self.follow(subject)) as following:
                async for updates in following:
                    subject = next((each for each in updates[::-1] if isinstance(each, type(subject))), subject)
        if subject.has_ended:
            return subject
        # Counts and progress move on without a change of state.
        found = await asyncio.to_thread(_load, self._deployment.database, type(subject), [subject.id])
        return found[0] if found else subject

    @asynccontextmanager
    async def running(self, poll_seconds: float = _POLL_SECONDS) -> AsyncIterator[Watcher]:
        tasks = [asyncio.create_task(work) for work in (self._tell_all(), self._poll(poll_seconds))]
        try:
            with self._deployment.signals.overhearing(self._hear):
                yield self
        finally:
            for task in tasks:
                task.cancel()

    @contextmanager
    def _waiting(self, subject: Job | Run) -> Iterator[_Waiter]:
        waiter = _Waiter(subject)
        others = self._waiters.setdefault(subject.id, set())
        # It may have changed since it was read, which is found out once for all who know the same.
        if not any(other.subject is subject for other in others):
            self._doubt([subject.id])
        others.add(waiter)
        if isinstance(subject, Run):
            self._runs.add(subject.id)
        try:
            yield waiter
        finally:
            self._waiters[subject.id].remove(waiter)
            if not self._waiters[subject.id]:
                del self._waiters[subject.id]
                self._runs.discard(subject.id)

    def _hear(self, id: str, news: Sequence[Document | None]) -> None:
        """Any thread may call this."""
        if id in self._waiters or (self._runs and None in news):
            self._loop.call_soon_threadsafe(self._note, id, news)

    def _note(self, id: str, news: Sequence[Document | None]) -> None:
        self._progress[id] += filter(None, news)
        # A run ends with one of its jobs.
        self._doubt([id, *self._runs] if None in news else [])

    def _doubt(self, ids: Collection[str]) -> None:
        self._in_doubt.update(ids)
        self._stirred.set()

    async def _poll(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            self._doubt(self._waiters)

    async def _tell_all(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            for waiter in await self._gather_news():
                waiter.woken.set()
                # A request needs a dozen turns of the loop, so each must be short.
                await asyncio.sleep(0)

    async def _gather_news(self) -> list[_Waiter]:
        """Gives the waiters for which there is some."""
        ids, self._in_doubt = self._in_doubt, set()
        progress, self._progress = self._progress, defaultdict(list)
        doubted = {waiter.subject for id in ids for waiter in self._waiters.get(id, ())}
        changed = await self._find_changes(list(doubted)) if doubted else {}
        for id in changed or ():
            # The database can be ahead of the news.
            progress[id] += self._progress.pop(id, [])
        told = []
        for id in ids | progress.keys():
            for waiter in self._waiters.get(id, ()):
                if not waiter.is_dismissed:
                    self._tell(waiter, progress.get(id, []), changed if waiter.subject in doubted else {})
                    told += [waiter] if waiter.updates or waiter.is_dismissed else []
        return told

    async def _find_changes(self, known: Sequence[Job | Run]) -> _Changes | None:
        """None if the database is away, which the waiters sit out."""
        try:
            return await asyncio.to_thread(_reload_changed, self._deployment.database, known)
        except UnavailableError:
            return None
        except Exception:
            log.exception("the states of jobs could not be read")
            return None

    def _tell(self, waiter: _Waiter, progress: list[Document], changed: _Changes | None) -> None:
        known = waiter.subject
        subject = (changed or {}).get(known.id, known)
        if subject is None:
            waiter.is_gone = waiter.is_dismissed = True
            return
        new = [subject] if subject.state != known.state else []
        waiter.subject = subject
        waiter.updates += [*progress, *new] if subject.has_ended else [*new, *progress]
        is_worth_waiting = changed is not None and isinstance(subject, Job) and subject.state == JobState.RUNNING
        waiter.is_dismissed = subject.has_ended or (self._closing.is_set() and not is_worth_waiting)


def _reload_changed(database: Database, known: Sequence[Job | Run]) -> _Changes:
    return _changes_in(database, Job, known) | _changes_in(database, Run, known)


def _changes_in(database: Database, table: type[Subject], known: Sequence[Job | Run]) -> _Changes:
    believed = {(each.id, each.state) for each in known if isinstance(each, table)}
    with database.reading() as session:
        for batch in in_batches({id for id, _ in believed}):
            rows = session.execute(_STATES[table], {"ids": batch})
            believed -= {(id, state) for id, state in rows}
    ids = {id for id, _ in believed}
    return {**dict.fromkeys(ids), **{each.id: each for each in _load(database, table, ids)}}


def _load(database: Database, table: type[Subject], ids: Collection[str]) -> list[Subject]:
    """The waiters found them with their projects."""
    if not ids:
        return []
    whole = select(table).options(*(WHOLE_JOB if table is Job else ()))
    with database.reading() as session:
        return [each for batch in in_batches(ids) for each in session.scalars(whole.where(table.id.in_(batch)))]


async def _watcher(request: Request) -> Watcher:
    watcher: Watcher = request.state.watcher
    return watcher


Watching = Annotated[Watcher, Depends(_watcher)]
