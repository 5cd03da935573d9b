"""Reading jobs. A job is found only together with its project, which is what keeps projects apart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, func, or_, select, union_all
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased, selectinload
from sqlalchemy.orm.attributes import set_committed_value

from tensorkiln_workers.refusals import NotFoundError
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import Blob, FileRole, Job, JobFile, JobState, Label, WorkerRecord, now

WHOLE_JOB = (selectinload(Job.files), selectinload(Job.labels))
# Fewer digits would be those of many ids, and of names too.
_ID_START = re.compile("[0-9a-f]{8,24}", re.IGNORECASE)
_SEARCHED_IN_TURN = 2000
# Most requests read one job, and SQLAlchemy takes longer to build these than the database does to answer.
_JOB = select(Job).filter_by(project=bindparam("project"), id=bindparam("id"))
_PARTS_OF_JOB = {
    "files": select(JobFile).filter_by(job_id=bindparam("id")).order_by(JobFile.position),
    "labels": select(Label).filter_by(job_id=bindparam("id")).order_by(Label.key),
}


@dataclass(frozen=True)
class JobFilter:
    """`name` must match whole. `search` is any part of the model's or the case's name, or the start of the id."""

    state: str | None = None
    outcome: str | None = None
    kind: str | None = None
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    search: str = ""


class Page(NamedTuple):
    jobs: Sequence[Job]
    next_cursor: str | None


def load_job(session: Session, project: str, job_id: str) -> Job:
    job = session.scalar(_JOB, {"project": project, "id": job_id})
    if job is None:
        raise NotFoundError(f"there is no job {job_id}")
    for name, query in _PARTS_OF_JOB.items():
        set_committed_value(job, name, session.scalars(query, {"id": job_id}).all())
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
    query, position = _matching(project, wanted)
    if cursor is not None:
        query = query.where(position < cursor)
    query = query.order_by(position.desc())
    with database.reading() as session:
        if wanted.search:
            query = _searched(session, query, project, wanted.search, limit + 1)
        jobs = session.scalars(query.limit(limit + 1).options(*WHOLE_JOB)).all()
    return Page(jobs[:limit], jobs[limit - 1].id if len(jobs) > limit else None)


def count_unfinished(database: Database, project: str, wanted: JobFilter | None = None) -> dict[JobState, int]:
    """For each state, the length of the list with that state in place of the filter's."""
    wanted, counts = wanted or JobFilter(), {}
    with database.reading() as session:
        for state in (JobState.QUEUED, JobState.RUNNING):
            query, _ = _matching(project, replace(wanted, state=state))
            if wanted.search:
                query = query.where(_is_found(wanted.search))
            counts[state] = session.scalars(query.with_only_columns(func.count(Job.id))).one()
    return counts


def _matching(project: str, wanted: JobFilter) -> tuple[Select[Job], InstrumentedAttribute[str]]:
    """The query, but for the search, and the column of ids to order it by."""
    # Only a job that is done has an outcome, and saying so would tempt the planner to the wrong index.
    state = None if wanted.outcome and wanted.state == "done" else wanted.state
    columns = {"state": state, "outcome": wanted.outcome, "kind": wanted.kind, "name": wanted.name}
    # Few jobs have failed, are unfinished or have one name. Without such a filter, the labels' index leads.
    are_few = bool(wanted.name or wanted.outcome not in (None, "ok") or state not in (None, "done"))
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
    return query, position


def _searched(session: Session, query: Select[Job], project: str, text: str, count: int) -> Select[Job]:
    """The newest jobs may hold enough. If not, all names are read from their indexes, since a job's row is large."""
    newest = session.execute(query.with_only_columns(Job.id, _is_found(text)).limit(_SEARCHED_IN_TURN)).all()
    found = [id for id, is_found in newest if is_found][:count]
    if len(found) == count or len(newest) < _SEARCHED_IN_TURN:
        return query.where(Job.id.in_(found))
    by_jobs = (select(Job.id).filter_by(project=project).where(test).correlate(None) for test in _own_tests(text))
    return query.where(Job.id.in_(union_all(*by_jobs, _cases_named(text).filter_by(project=project))))


def _is_found(text: str) -> ColumnElement[bool]:
    return or_(*_own_tests(text), _cases_named(text).where(Label.job_id == Job.id).exists())


def _own_tests(text: str) -> Iterator[ColumnElement[bool]]:
    yield Job.name.icontains(text, autoescape=True)
    if _ID_START.fullmatch(text):
        yield Job.id.between(text.lower(), text.lower().ljust(24, "f"))


def _cases_named(text: str) -> Select[str]:
    return select(Label.job_id).filter_by(key="case").where(Label.value.icontains(text, autoescape=True))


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
