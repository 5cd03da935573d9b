"""Cancelling and deleting jobs. A worker that runs one hears of it, finds its lease gone, and kills the child."""

from __future__ import annotations

from sqlalchemy import select

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.ending import end
from tensorkiln_workers.jobs.queries import load_job
from tensorkiln_workers.refusals import ConflictError
from tensorkiln_workers.store.run_tables import RunResult
from tensorkiln_workers.store.tables import Job, JobState


def cancel_job(deployment: Deployment, project: str, job_id: str) -> Job:
    with deployment.database.writing(project) as session:
        job = load_job(session, project, job_id)
        if job.state == JobState.DONE:
            raise ConflictError(f"job {job_id} is already done")
        if not job.has_ended:
            if run_id := session.scalar(select(RunResult.run_id).filter_by(job_id=job_id)):
                raise ConflictError(f"job {job_id} is a case of run {run_id}, which is cancelled only as a whole")
            end(job, JobState.CANCELLED)
    deployment.signals.publish(job_id)
    return job


def delete_job(deployment: Deployment, project: str, job_id: str) -> None:
    with deployment.database.writing(project) as session:
        job = load_job(session, project, job_id)
        if session.scalar(select(Job.id).filter_by(id=job_id).where(Job.is_unreferenced())) is None:
            raise ConflictError(f"job {job_id} is a case of a run, and goes after that")
        session.delete(job)
    deployment.signals.publish(job_id)
