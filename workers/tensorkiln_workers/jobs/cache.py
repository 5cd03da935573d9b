"""The cache is the finished jobs themselves: an equal job takes their result and names the same blobs."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from tensorkiln.diagnostics import Outcome
from tensorkiln_workers.build import compiler_build
from tensorkiln_workers.jobs.ending import Ending, OutputFile, finish
from tensorkiln_workers.records import Result
from tensorkiln_workers.store.tables import FileRole, Job, JobState

# These depend on the machine and the moment.
_NEVER_CACHED = (Outcome.LIMIT, Outcome.CRASH)


def reusable_jobs(project: str) -> Select[Job]:
    """Newest first."""
    ours = select(Job).filter_by(project=project, state=JobState.DONE, build=compiler_build(), reported=False)
    return ours.where(Job.outcome.not_in(_NEVER_CACHED), Job.has_its_outputs()).order_by(Job.id.desc())


def can_answer(source: Job) -> bool:
    """Another worker may have the emulator, the processor or the oracle that an unchecked result lacked."""
    return source.outcome not in _NEVER_CACHED and not Result.model_validate(source.result).is_unchecked


def answer_from_cache(session: Session, job: Job) -> None:
    if not job.use_cache:
        return
    source = session.scalar(reusable_jobs(job.project).filter_by(cache_key=job.cache_key).limit(1))
    if source is not None and can_answer(source):
        _copy_result(session, source, job)


def answer_equal_jobs(session: Session, source: Job) -> list[Job]:
    """Finishes the queued jobs that were held back while `source` ran."""
    if not can_answer(source):
        return []
    equal = select(Job).filter_by(
        project=source.project, cache_key=source.cache_key, state=JobState.QUEUED, use_cache=True
    )
    jobs = list(session.scalars(equal))
    for job in jobs:
        _copy_result(session, source, job)
    return jobs


def _copy_result(session: Session, source: Job, job: Job) -> None:
    assert source.outcome is not None
    assert source.build is not None
    files = [
        OutputFile(FileRole(file.role), file.name, file.sha256, file.size)
        for file in source.files
        if file.role != FileRole.INPUT
    ]
    result = renamed(source.result, source.name, job.name)
    finish(session, job, Ending(source.outcome, result, source.build, files), cached=True)


def renamed(document: Any, old: str, new: str) -> Any:
    """The result, with its locations in the model under the name that this job gave it."""
    if isinstance(document, list):
        return [renamed(item, old, new) for item in document]
    if isinstance(document, dict):
        return {
            key: new if (key, value) == ("file", old) else renamed(value, old, new) for key, value in document.items()
        }
    return document
