"""The one way in which a job becomes done, whether by a worker, the cache or the sweep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy.orm import Session

from tensorkiln_workers.groups.tracking import observe_job
from tensorkiln_workers.records import Result
from tensorkiln_workers.runs.recording import record_job
from tensorkiln_workers.store.tables import Document, FileRole, Job, JobFile, JobState, now


class OutputFile(NamedTuple):
    role: FileRole
    name: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Ending:
    outcome: str
    result: Document
    build: str
    files: Sequence[OutputFile] = ()

    @staticmethod
    def of(result: Result, build: str, files: Sequence[OutputFile] = ()) -> Ending:
        return Ending(result.outcome, result.model_dump(mode="json"), build, files)


def finish(session: Session, job: Job, ending: Ending, *, cached: bool = False) -> None:
    """What follows from a result is in the same transaction, and so happens exactly once."""
    settle(job, ending, cached=cached)
    session.flush()
    if not record_job(session, job):
        observe_job(session, job)


def settle(job: Job, ending: Ending, *, cached: bool = False) -> None:
    end(job, JobState.DONE)
    job.outcome, job.result, job.build, job.cached = ending.outcome, ending.result, ending.build, cached
    job.files += [
        JobFile(position=position, project=job.project, **file._asdict())
        for position, file in enumerate(ending.files, start=len(job.files))
    ]


def end(job: Job, state: JobState) -> None:
    job.state, job.ended_at = state, now()
    job.lease = job.lease_expires_at = job.progress = None
