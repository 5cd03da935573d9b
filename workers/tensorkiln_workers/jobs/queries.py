"""Reading jobs. A job is found only together with its project, which is what keeps projects apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased, selectinload

from tensorkiln_workers.refusals import NotFoundError
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import Blob, FileRole, Job, JobFile, JobState, Label, WorkerRecord, now

WHOLE_JOB = (selectinload(Job.files), selectinload(Job.labels))


@dataclass(frozen=True)
class JobFilter:
    state: str | None = None
    outcome: str | None = None
    kind: str | None = None
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


class Page(NamedTuple):
    jobs: Sequence[Job]
    next_cursor: str | None


def load_job(session: Session, project: str, job_id: str) -> Job:
    job = session.scalar(select(Job).filter_by(project=project, id=job_id).options(*WHOLE_JOB))
    if job is None:
        raise NotFoundError(f"there is no job {job_id}")
    return job


def find_job(database: Database, project: str, job_id: str) -> Job:
    with database.reading() as session:
        return load_job(session, project, job_id)


def find_file(database: Database, project: str, job_id: str, role: FileRole, name: str) -> JobFile:
    for file in find_job(database, project, job_id).files_in(role):
        if file.name == name:
            return file
    raise NotFoundError(f"job {job_id} has no {role} named {name!r}")


def list_jobs(database: Database, project: str, wanted: JobFilter, cursor: str | None, limit: int) -> Page:
    """Newest first. The cursor is the last id seen, so a page costs the same at any depth and never repeats a job."""
    # Only a job that is done has an outcome, and saying so would tempt the planner to the wrong index.
    state = None if wanted.outcome and wanted.state == "done" else wanted.state
    columns = {"state": state, "outcome": wanted.outcome, "kind": wanted.kind, "name": wanted.name}
    # Few jobs have failed, are unfinished or have one name. Without such a filter, the labels' index leads.
    are_few = wanted.name or wanted.outcome not in (None, "ok") or state not in (None, "done")
    query = select(Job).filter_by(project=project, **{key: value for key, value in columns.items() if value})
    position = Job.id
    for key, value in wanted.labels.items():
        label = aliased(Label)
        matches = (label.job_id == Job.id, label.project == project, label.key == key, label.value == value)
        if are_few:
            query = query.where(select(label.job_id).where(*matches).exists())
        else:
            # The same order, but SQLite sees only in this spelling that the labels' index already has it.
            query, position = query.join(label).where(*matches), label.job_id
    if cursor is not None:
        query = query.where(position < cursor)
    with database.reading() as session:
        jobs = session.scalars(query.order_by(position.desc()).limit(limit + 1).options(*WHOLE_JOB)).all()
    return Page(jobs[:limit], jobs[limit - 1].id if len(jobs) > limit else None)


def count_unfinished(database: Database, project: str) -> dict[JobState, int]:
    count = select(func.count()).select_from(Job).filter_by(project=project)
    with database.reading() as session:
        states = (JobState.QUEUED, JobState.RUNNING)
        return {state: session.scalars(count.filter_by(state=state)).one() for state in states}


def list_workers(database: Database) -> list[tuple[WorkerRecord, list[Job]]]:
    """The live workers, each with the jobs that it runs for any project."""
    with database.reading() as session:
        workers = session.scalars(select(WorkerRecord).where(WorkerRecord.expires_at > now()).order_by("id")).all()
        running = session.scalars(select(Job).filter_by(state=JobState.RUNNING)).all()
    return [(worker, [job for job in running if job.worker == worker.id]) for worker in workers]


class Census(NamedTuple):
    """Totals over all projects. `jobs` counts them by state and outcome."""

    jobs: dict[tuple[str, str | None], int]
    cached_jobs: int
    longest_wait_seconds: float
    blob_bytes: int


def take_census(database: Database) -> Census:
    counts = select(Job.state, Job.outcome, func.count(), func.count().filter(Job.cached)).group_by("state", "outcome")
    with database.reading() as session:
        groups = session.execute(counts).all()
        oldest = session.scalar(select(func.min(Job.created_at)).filter_by(state=JobState.QUEUED))
        blob_bytes = session.scalar(select(func.sum(Blob.size)).filter_by(stored=True))
    return Census(
        {(state, outcome): count for state, outcome, count, _ in groups},
        sum(cached for *_, cached in groups),
        (now() - oldest).total_seconds() if oldest else 0,
        int(blob_bytes or 0),
    )
