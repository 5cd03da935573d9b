"""Accepting jobs."""

from __future__ import annotations

import hashlib
import json
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.cache import answer_from_cache
from tensorkiln_workers.jobs.inputs import InputFile
from tensorkiln_workers.jobs.queries import WHOLE_JOB
from tensorkiln_workers.kinds import KINDS
from tensorkiln_workers.records import Request
from tensorkiln_workers.refusals import ConflictError, QueueFullError
from tensorkiln_workers.store.blobs import stored_content
from tensorkiln_workers.store.tables import FileRole, Job, JobFile, JobState, Label

log = logging.getLogger(__name__)


class Priority(IntEnum):
    """Lower goes first."""

    INTERACTIVE = 0
    BULK = 1


@dataclass(frozen=True)
class Submission:
    """The first input is the model, which names the job."""

    kind: str
    request: Request
    inputs: Sequence[InputFile]
    labels: Mapping[str, str] = field(default_factory=dict)
    priority: Priority = Priority.INTERACTIVE
    use_cache: bool = True
    idempotency_key: str | None = None
    retry_of: str | None = None


def submit(deployment: Deployment, project: str, submission: Submission) -> Job:
    with deployment.database.writing(project) as session:
        job = _find_repeat(session, project, submission)
        if job is not None:
            return job
        job = admit(session, project, submission)
        if not job.has_ended:
            check_queue_depth(session, project, deployment.settings.max_queued_jobs)
    log.info("job accepted", extra={"job_id": job.id, "project": project, "cached": job.cached})
    if not job.has_ended:
        deployment.tickets.issue(1)
    return job


def admit(session: Session, project: str, submission: Submission) -> Job:
    """Adds the job in the caller's transaction. The caller checks the queue's depth, and issues the ticket."""
    inputs = [
        JobFile(
            position=position,
            role=FileRole.INPUT,
            name=file.name,
            project=project,
            sha256=file.sha256,
            size=stored_content(session, project, file.sha256).size,
        )
        for position, file in enumerate(submission.inputs)
    ]
    job = Job(
        id=f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}",
        project=project,
        kind=submission.kind,
        name=submission.inputs[0].name,
        state=JobState.QUEUED,
        priority=submission.priority,
        request=submission.request.model_dump(mode="json"),
        retry_of=submission.retry_of,
        idempotency_key=submission.idempotency_key,
        submission_digest=_submission_digest(submission),
        cache_key=_cache_key(submission),
        use_cache=submission.use_cache,
        files=inputs,
        labels=[Label(project=project, key=key, value=value) for key, value in sorted(submission.labels.items())],
    )
    session.add(job)
    answer_from_cache(session, job)
    return job


def check_queue_depth(session: Session, project: str, limit: int) -> None:
    queued = select(func.count()).select_from(Job).filter_by(state=JobState.QUEUED, project=project)
    if session.scalars(queued).one() > limit:
        raise QueueFullError(f"a project may have {limit} jobs queued (TENSORKILN_MAX_QUEUED_JOBS)")


def _find_repeat(session: Session, project: str, submission: Submission) -> Job | None:
    key = submission.idempotency_key
    if key is None:
        return None
    job = session.scalar(select(Job).filter_by(project=project, idempotency_key=key).options(*WHOLE_JOB))
    if job is not None and job.submission_digest != _submission_digest(submission):
        raise ConflictError(f"the idempotency key {key!r} was used for another request, which made job {job.id}")
    return job


def _cache_key(submission: Submission) -> str:
    """The model's own name does not count, but its suffix selects a reader, and it finds the other files by name."""
    model, *others = submission.inputs
    files = [(model.path.with_stem("model").as_posix(), model.sha256), *sorted(others)]
    return _digest(submission.kind, KINDS[submission.kind].identity(submission.request, model.name), files)


def _submission_digest(submission: Submission) -> str:
    choices = dict(submission.labels), submission.priority, submission.use_cache, submission.retry_of
    return _digest(_cache_key(submission), submission.inputs[0].name, choices)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
