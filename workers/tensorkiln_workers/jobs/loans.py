"""Compilation is cached apart from validation: a job with other data, seed or tolerance borrows the library.

No name tells whether a file is part of the model. So each library records the files that the compiler read for it, and
is lent only to a job that has all of them, with the same contents.
"""

from __future__ import annotations

import shutil

from sqlalchemy.orm import Session, selectinload

from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.jobs.cache import renamed, reusable_jobs
from tensorkiln_workers.kinds.kind import JobFolder
from tensorkiln_workers.records import Result
from tensorkiln_workers.refusals import BadBlobError
from tensorkiln_workers.store.tables import FileRole, Job

# A model that is trained anew keeps its file, and so its key, through any number of weights.
_MAX_CANDIDATES = 100
_CANDIDATES_AT_ONCE = 5


def lend_library(deployment: Deployment, job: Job, folder: JobFolder) -> None:
    if not job.use_cache or job.library_key is None:
        return
    with deployment.database.reading() as session:
        lender = _find_lender(session, job)
    if lender is None:
        return
    try:
        for file in lender.files_in(FileRole.ARTIFACT):
            deployment.blobs.download(job.project, file.sha256, folder.lent_files / file.name)
    except BadBlobError:
        shutil.rmtree(folder.lent_files)
        return  # The job compiles for itself, which also restores the blob.
    result = Result.model_validate(renamed(lender.result, lender.name, job.name))
    folder.loan.write_text(result.model_dump_json(), encoding="utf-8")


def _find_lender(session: Session, job: Job) -> Job | None:
    alike = reusable_jobs(job.project).filter_by(library_key=job.library_key).options(selectinload(Job.files))
    for offset in range(0, _MAX_CANDIDATES, _CANDIDATES_AT_ONCE):
        candidates = session.scalars(alike.offset(offset).limit(_CANDIDATES_AT_ONCE)).all()
        lender = next((candidate for candidate in candidates if _read_the_same(candidate, job)), None)
        if lender is not None or len(candidates) < _CANDIDATES_AT_ONCE:
            return lender
    return None


def _read_the_same(lender: Job, job: Job) -> bool:
    """The key has shown the models equal, and the child will compare the flags."""
    recipe = Result.model_validate(lender.result).recipe
    if recipe is None:
        return False
    theirs, ours = ({file.name: file.sha256 for file in each.files_in(FileRole.INPUT)} for each in (lender, job))
    return all(name in theirs and theirs[name] == ours.get(name) for name in recipe.other_files)
