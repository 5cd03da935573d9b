"""What people do with a group."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from sqlalchemy import func, select, update

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.groups.queries import load_group
from tensorkiln_workers.jobs.queries import WHOLE_JOB
from tensorkiln_workers.jobs.submission import Priority, Submission, admit, check_queue_depth
from tensorkiln_workers.store.run_tables import Group, Sighting
from tensorkiln_workers.store.tables import Job

# Only a failure that returns makes a group regressed.
ChosenState = Literal["open", "resolved", "ignored"]
# This bounds how long one call holds its project's lock.
MAX_RETRIED_JOBS = 1000


def set_group_state(deployment: Deployment, project: str, id: str, state: ChosenState) -> Group:
    with deployment.database.writing(project) as session:
        group = load_group(session, project, id)
        if state == "resolved":
            session.execute(update(Sighting).filter_by(project=project, group_id=id).values(fixed=True))
        group.state, group.wants_reduction = state, group.wants_reduction and state == "open"
    return group


def retry_group(deployment: Deployment, project: str, id: str) -> list[Job]:
    """Runs each of its distinct jobs again, those that still fail first. Once all pass, the group is resolved."""
    latest = select(func.max(Sighting.job_id)).filter_by(project=project, group_id=id).group_by(Sighting.cache_key)
    in_turn = latest.order_by(func.count().filter(~Sighting.fixed) == 0, func.min(Sighting.seen_at))
    with deployment.database.writing(project) as session:
        load_group(session, project, id)
        failed = session.scalars(select(Job).where(Job.id.in_(in_turn.limit(MAX_RETRIED_JOBS))).options(*WHOLE_JOB))
        again = [replace(Submission.like(job), priority=Priority.BULK, retry_of=job.id) for job in failed]
        jobs = [admit(session, deployment.settings, project, submission) for submission in again]
        check_queue_depth(session, project, deployment.settings.max_queued_jobs)
    deployment.tickets.issue(sum(not job.has_ended for job in jobs))
    return jobs
