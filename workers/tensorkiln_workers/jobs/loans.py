"""Compilation is cached apart from validation: a job with other data, seed or tolerance borrows the library."""

from __future__ import annotations

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.cache import reusable_jobs
from tensorkiln_workers.kinds.kind import JobFolder
from tensorkiln_workers.records import Result
from tensorkiln_workers.refusals import BadBlobError
from tensorkiln_workers.store.tables import FileRole, Job


def lend_library(deployment: Deployment, job: Job, folder: JobFolder) -> None:
    if not job.use_cache or job.library_key is None:
        return
    with deployment.database.reading() as session:
        lender = session.scalar(reusable_jobs(job.project).filter_by(library_key=job.library_key).limit(1))
        if lender is None:
            return
        result, files = Result.model_validate(lender.result), lender.files_in(FileRole.ARTIFACT)
    if result.library_flags is None:
        return
    try:
        for file in files:
            deployment.blobs.download(job.project, file.sha256, folder.outputs / file.name)
    except BadBlobError:
        return  # The lender has gone since, and the job compiles for itself.
    folder.loan.write_text(result.model_dump_json(), encoding="utf-8")
