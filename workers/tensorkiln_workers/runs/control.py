"""Cancelling and deleting runs."""

from __future__ import annotations

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.ending import end
from tensorkiln_workers.refusals import ConflictError
from tensorkiln_workers.runs.queries import load_run
from tensorkiln_workers.runs.recording import end_run
from tensorkiln_workers.store.run_tables import Run, RunResult, RunState
from tensorkiln_workers.store.tables import Job, JobState


def cancel_run(deployment: Deployment, project: str, run_id: str) -> Run:
    """It keeps the results that it has, and gets no verdict."""
    with deployment.database.writing(project) as session:
        run = load_run(session, project, run_id)
        if run.state == RunState.DONE:
            raise ConflictError(f"run {run_id} is already done")
        stopped = _cancel_jobs(session, run)
        if not run.has_ended:
            end_run(session, run, RunState.CANCELLED)
    _tell_workers(deployment, stopped)
    return run


def delete_run(deployment: Deployment, project: str, run_id: str) -> None:
    """Its jobs stay, until retention takes them."""
    with deployment.database.writing(project) as session:
        stopped = _cancel_jobs(session, load_run(session, project, run_id))
        session.execute(delete(Run).filter_by(id=run_id))
    _tell_workers(deployment, stopped)


def _cancel_jobs(session: Session, run: Run) -> list[str]:
    """Gives those that were running."""
    waited_for = select(Job).join(RunResult).filter_by(run_id=run.id, verdict=None)
    jobs = [job for job in session.scalars(waited_for) if not job.has_ended]
    running = [job.id for job in jobs if job.state == JobState.RUNNING]
    for job in jobs:
        end(job, JobState.CANCELLED)
    return running


def _tell_workers(deployment: Deployment, job_ids: list[str]) -> None:
    for job_id in job_ids:
        deployment.signals.publish(job_id)
