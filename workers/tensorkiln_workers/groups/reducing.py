"""Jobs that reduce a failure, asked for or automatic."""

from __future__ import annotations

from dataclasses import replace

from sqlalchemy import select, update

from tensorkiln.diagnostics import Outcome
from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.groups.queries import group_ids_of
from tensorkiln_workers.groups.tracking import group_of, parts_of
from tensorkiln_workers.jobs.queries import find_job, load_job
from tensorkiln_workers.jobs.submission import Priority, Submission, admit, submit
from tensorkiln_workers.kinds.reduce import Reduce, ReduceRequest
from tensorkiln_workers.refusals import ConflictError
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.run_tables import Group, Sighting
from tensorkiln_workers.store.tables import Job, JobState


def reduce_job(
    deployment: Deployment, project: str, job_id: str, idempotency_key: str | None = None, group_id: str | None = None
) -> Job:
    """The new job also becomes the reduction of the failure's group, unless that has a good one."""
    failed = find_job(deployment.database, project, job_id)
    groups = [each for each in group_ids_of(failed) if group_id in (None, each)]
    if not groups:
        raise ConflictError(f"job {job_id} is no compilation or test that failed, so there is nothing to reduce")
    submission = replace(_reduction_of(failed, groups[0], deployment.settings), idempotency_key=idempotency_key)
    job = submit(deployment, project, submission)
    is_reduced = select(Job.id).where(Job.id == Group.reduction_id, Job.outcome == Outcome.OK).exists()
    with deployment.database.writing(project) as session:
        group = update(Group).filter_by(project=project, id=groups[0]).where(~is_reduced)
        session.execute(group.values(reduction_id=job.id, wants_reduction=False))
    return job


def reduce_new_groups(deployment: Deployment) -> None:
    """One at a time in each project, since a job that has started cannot give way to an urgent one."""
    if not deployment.settings.auto_reduce:
        return
    waiting = select(Group).filter_by(wants_reduction=True)
    with deployment.database.reading() as session:
        projects = session.scalars(waiting.with_only_columns(Group.project).distinct()).all()
    for project in projects:
        unfinished = select(Job.id).filter_by(project=project, priority=Priority.BACKGROUND)
        with deployment.database.writing(project) as session:
            if session.scalar(unfinished.where(Job.state.in_([JobState.QUEUED, JobState.RUNNING]))):
                continue
            group = session.scalar(waiting.filter_by(project=project).order_by(Group.first_seen).limit(1))
            if group is None:
                continue
            group.wants_reduction = False
            seen = select(Sighting.job_id).filter_by(project=project, group_id=group.id, fixed=False)
            if job_id := session.scalar(seen.order_by(Sighting.seen_at.desc()).limit(1)):
                submission = _reduction_of(load_job(session, project, job_id), group.id, deployment.settings)
                job = admit(session, deployment.settings, project, replace(submission, priority=Priority.BACKGROUND))
                session.flush()
                group.reduction_id = job.id
        deployment.tickets.issue(1)


def _reduction_of(failed: Job, group: str, settings: Settings) -> Submission:
    split = next((part.split for part in parts_of(failed) if group_of(part) == group), None)
    # The search stops by itself, with the smallest that it has, well before the job's time is up.
    seconds = min(settings.reduce_seconds, settings.max_job_seconds / 2)
    choices = {"seconds": None, "split": split or 1, "search_seconds": seconds}
    request = ReduceRequest.model_validate(failed.request | choices)
    return replace(Submission.like(failed), kind=Reduce.name, request=request)
