"""A worker: claims jobs for as many threads as call it, and keeps their leases alive."""

from __future__ import annotations

import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import delete

from tensorkiln.diagnostics import Outcome
from tensorkiln.targets.target import resolve_target
from tensorkiln_workers import logs
from tensorkiln_workers.attempt import Attempt
from tensorkiln_workers.build import compiler_build
from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs import leases
from tensorkiln_workers.jobs.ending import Ending
from tensorkiln_workers.jobs.placement import own_abilities
from tensorkiln_workers.records import Result
from tensorkiln_workers.refusals import FailingBlobError, UnavailableError
from tensorkiln_workers.repeating import repeating
from tensorkiln_workers.sandbox.confinement import installation, missing_protections
from tensorkiln_workers.sandbox.launcher import Launcher, LauncherLostError
from tensorkiln_workers.store.tables import Document, Job, WorkerRecord, now

log = logging.getLogger(__name__)

_COMMIT_RETRY_SECONDS = 0.5


class _AbandonedError(Exception):
    """The lease is lost, or the time to drain is over."""


@dataclass(eq=False)
class _Holding:
    """`in_doubt` is set when the job may no longer be ours."""

    attempt: Attempt
    in_doubt: threading.Event = field(default_factory=threading.Event)
    is_draining: bool = False

    def hear(self, progress: Document | None) -> None:
        if progress is None:
            self.in_doubt.set()


class Worker:
    def __init__(self, deployment: Deployment, launcher: Launcher, *, is_isolated: bool) -> None:
        self.id = secrets.token_hex(6)
        self._deployment, self._launcher, self._is_isolated = deployment, launcher, is_isolated
        self._holdings: set[_Holding] = set()
        self._started_at = now()
        self._drain_deadline = math.inf

    @property
    def is_draining(self) -> bool:
        return self._drain_deadline < math.inf

    def drain(self) -> None:
        """Claims no more. Jobs that do not end in time go back to the queue.

        A signal's handler calls it, so it must neither log nor take a lock.
        """
        self._drain_deadline = min(self._drain_deadline, time.monotonic() + self._deployment.settings.drain_seconds)

    def hurry(self) -> None:
        """Ends the time to drain. A signal's handler calls this too."""
        self._drain_deadline = time.monotonic()

    def run_jobs(self) -> None:
        """Works until nothing is left to claim. After a failure of ours, the sweep's next ticket starts it again."""
        try:
            while not self.is_draining and self.run_next_job():
                pass
        except UnavailableError as error:
            log.warning("work is paused: %s", error, extra={"cause": str(error.__cause__)})
        except Exception:
            log.exception("work is paused")

    def run_next_job(self) -> bool:
        job = leases.claim(self._deployment, self.id, own_abilities())
        if job is None:
            return False
        with self._holding(job) as holding:
            log.info("job started", extra={"attempt": job.attempts, "worker": self.id})
            if job.keyed_by != compiler_build():
                builds = {"its_build": job.keyed_by, "our_build": compiler_build()}
                log.warning("another build accepted this job, so its result will not be cached", extra=builds)
            try:
                self._commit(job, self._try(holding))
            except LauncherLostError:
                log.error("the fork server died; the job runs again when its lease expires")
            except FailingBlobError:
                log.error("the blob store fails on a file; the job runs again when its lease expires")
            except _AbandonedError:
                log.info("job stopped")
                leases.release(self._deployment, job)
            except UnavailableError:
                leases.release(self._deployment, job)
                raise
        return True

    def beat(self) -> None:
        for holding in list(self._holdings):
            if not leases.renew(self._deployment, holding.attempt.job, holding.attempt.progress):
                holding.in_doubt.set()
        record = WorkerRecord(
            id=self.id,
            hostname=socket.gethostname(),
            pid=os.getpid(),
            build=compiler_build(),
            cpu=resolve_target().cpu,
            abilities=own_abilities(),
            concurrency=self._deployment.settings.concurrency,
            isolated=self._is_isolated,
            draining=self.is_draining,
            started_at=self._started_at,
            expires_at=leases.expiry(self._deployment),
        )
        with self._deployment.database.writing(None) as session:
            session.merge(record)

    @contextmanager
    def _holding(self, job: Job) -> Iterator[_Holding]:
        holding = _Holding(Attempt(self._deployment, job))
        self._holdings.add(holding)
        self._deployment.own_leases.add(job.lease)
        logs.job_id.set(job.id)
        try:
            with self._deployment.signals.listening(job.id, holding.hear):
                yield holding
        finally:
            logs.job_id.set(None)
            self._holdings.remove(holding)
            self._deployment.own_leases.remove(job.lease)

    def _try(self, holding: _Holding) -> Ending:
        try:
            return holding.attempt.run(self._launcher, partial(self._check, holding))
        except (_AbandonedError, LauncherLostError, UnavailableError):
            raise
        except Exception as error:
            log.exception("the worker failed")
            message = f"the worker failed with {type(error).__name__}; its log has the details under this job's id"
            result = Result.failure(Outcome.CRASH, "internal-error", message, holding.attempt.job.name)
            return Ending.of(result, compiler_build())

    def _check(self, holding: _Holding) -> None:
        if self.is_draining and not holding.is_draining:
            holding.is_draining = True
            log.info("draining")
        if time.monotonic() > self._drain_deadline:
            raise _AbandonedError
        if holding.in_doubt.is_set():
            holding.in_doubt.clear()
            with suppress(UnavailableError):
                if not leases.renew(self._deployment, holding.attempt.job, holding.attempt.progress):
                    raise _AbandonedError

    def _commit(self, job: Job, ending: Ending) -> None:
        """Outlasts a short outage of the database, so that finished work is not done again."""
        deadline = time.monotonic() + self._deployment.settings.lease_seconds
        while True:
            try:
                if leases.hand_on(self._deployment, job, Result.model_validate(ending.result), own_abilities()):
                    log.info("job left to a worker that can run its library")
                    return
                is_held = leases.commit(self._deployment, job, ending)
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_COMMIT_RETRY_SECONDS)
            else:
                log.info("job done" if is_held else "result discarded", extra={"outcome": ending.outcome})
                return


@contextmanager
def open_worker(deployment: Deployment) -> Iterator[Worker]:
    gaps = missing_protections()
    if any(deployment.settings.data.is_relative_to(folder) for folder in installation()):
        gaps.append("jobs can read the data folder, because it lies inside the installation")
    for gap in gaps:
        log.warning("%s. Accept models only from people that you trust.", gap)
    with closing(Launcher(deployment.scratch)) as launcher:
        worker = Worker(deployment, launcher, is_isolated=not gaps)
        try:
            with repeating("heartbeat", worker.beat, deployment.settings.heartbeat_seconds):
                yield worker
        finally:
            with suppress(UnavailableError), deployment.database.writing(None) as session:
                session.execute(delete(WorkerRecord).filter_by(id=worker.id))
