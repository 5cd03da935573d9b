"""Forgetting ended jobs by age and by size, and then the blobs that nothing names."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

from sqlalchemy import delete, func, select

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import Blob, Job, JobFile, now

_BATCH = 500


def apply_retention(deployment: Deployment) -> None:
    settings, database = deployment.settings, deployment.database
    if settings.retention_days is not None:
        _delete_old_jobs(database, timedelta(days=settings.retention_days))
    if settings.retention_bytes is not None:
        _delete_jobs_beyond(database, settings.retention_bytes)
    deployment.blobs.collect(now() - timedelta(seconds=settings.blob_grace_seconds))


def _delete_old_jobs(database: Database, age: timedelta) -> None:
    old = select(Job.project, Job.id).where(Job.ended_at < now() - age, Job.is_unreferenced()).limit(_BATCH)
    while True:
        with database.reading() as session:
            jobs = [(project, job_id) for project, job_id in session.execute(old)]
        if not jobs:
            return
        _delete(database, jobs)


def _delete_jobs_beyond(database: Database, limit: int) -> None:
    """Jobs share blobs, so deleting one may free less than its size. This goes on until the rest fit."""
    in_use = select(func.coalesce(func.sum(Blob.size), 0)).where(~Blob.is_unreferenced())
    size = select(func.coalesce(func.sum(JobFile.size), 0)).where(JobFile.job_id == Job.id).scalar_subquery()
    ended = select(Job.project, Job.id, size).where(Job.ended_at.is_not(None), Job.is_unreferenced())
    while True:
        jobs = []
        with database.reading() as session:
            excess = session.scalars(in_use).one() - limit
            for project, job_id, freed in session.execute(ended.order_by(Job.ended_at).limit(_BATCH)):
                if excess > 0:
                    jobs.append((project, job_id))
                    excess -= freed
        if not jobs:
            return
        _delete(database, jobs)


def _delete(database: Database, jobs: Sequence[tuple[str, str]]) -> None:
    for project, group in groupby(sorted(jobs), key=lambda job: job[0]):
        with database.writing(project) as session:
            session.execute(delete(Job).where(Job.id.in_([job_id for _, job_id in group]), Job.is_unreferenced()))
