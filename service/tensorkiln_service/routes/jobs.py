"""Submitting, following, finding and ending jobs."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from tensorkiln.diagnostics import Outcome
from tensorkiln_service.access import Admin, Reader, Submitter
from tensorkiln_service.events import EVENT_RESPONSES, stream_events
from tensorkiln_service.form_parsing import UploadRoute
from tensorkiln_service.forms import JobForm, Retry
from tensorkiln_service.parameters import (
    Cursor,
    Deployed,
    IdempotencyKey,
    JobId,
    LabelText,
    Limit,
    PlainText,
    WaitSeconds,
    read_labels,
)
from tensorkiln_service.schemas import Job, JobPage, job_url, show_job
from tensorkiln_service.watching import Watching
from tensorkiln_workers.groups import reducing
from tensorkiln_workers.jobs import control, queries
from tensorkiln_workers.refusals import RefusalError
from tensorkiln_workers.store import tables
from tensorkiln_workers.texts import MAX_LABELS

router = APIRouter(tags=["jobs"], route_class=UploadRoute)

_ENDED_IN_TIME: dict[int | str, dict[str, Any]] = {
    200: {"model": Job, "description": "The job, which ended within `Prefer: wait`."}
}


def _named_job(job_id: JobId, project: Reader, deployment: Deployed) -> tables.Job:
    return queries.find_job(deployment.database, project, job_id)


NamedJob = Annotated[tables.Job, Depends(_named_job)]


class _Acceptance:
    def __init__(self, response: Response, watcher: Watching, wait: WaitSeconds) -> None:
        self._response, self._watcher, self._wait = response, watcher, wait

    async def answer(self, job: tables.Job) -> Job:
        # The job is accepted whatever happens now, and the client must learn its id.
        with suppress(RefusalError):
            job = await self._watcher.wait(job, self._wait)
        self._response.status_code = 200 if self._wait and job.has_ended else 202
        self._response.headers["Location"] = job_url(job)
        return show_job(job)


Acceptance = Annotated[_Acceptance, Depends()]


@router.post("/v1/jobs", status_code=202, responses=_ENDED_IN_TIME)
async def submit_job(
    form: Annotated[JobForm, Form(media_type="multipart/form-data")],
    request: Request,
    project: Submitter,
    deployment: Deployed,
    acceptance: Acceptance,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Compile a model."""
    job = await run_in_threadpool(form.submit, deployment, project, idempotency_key)
    await request.close()
    return await acceptance.answer(job)


@router.get("/v1/jobs")
def list_jobs(
    project: Reader,
    deployment: Deployed,
    state: tables.JobState | None = None,
    outcome: Outcome | None = None,
    kind: PlainText | None = None,
    name: PlainText | None = None,
    label: Annotated[list[LabelText], Query(max_length=MAX_LABELS, description="`KEY=VALUE`; all must match.")] = [],  # noqa: B006
    cursor: Cursor = None,
    limit: Limit = 50,
) -> JobPage:
    """The project's jobs, newest first."""
    wanted = queries.JobFilter(state, outcome, kind, name, read_labels(label))
    page = queries.list_jobs(deployment.database, project, wanted, cursor or None, limit)
    return JobPage(items=[show_job(job) for job in page.jobs], next=page.next_cursor)


@router.get("/v1/jobs/{job_id}")
async def get_job(job: NamedJob, watcher: Watching, wait: WaitSeconds) -> Job:
    """A failed compilation is a 200 too: see `outcome`."""
    return show_job(await watcher.wait(job, wait))


@router.get("/v1/jobs/{job_id}/events", response_class=Response, responses=EVENT_RESPONSES)
async def follow_job(job_id: JobId, project: Reader, deployment: Deployed, watcher: Watching) -> Response:
    """A `job` event now and at each change of state, and a `progress` event as each pass starts."""
    job = watcher.queued_job(project, job_id) or await run_in_threadpool(_named_job, job_id, project, deployment)
    return stream_events(watcher, job)


@router.post("/v1/jobs/{job_id}/cancel")
def cancel_job(job_id: JobId, project: Submitter, deployment: Deployed) -> Job:
    """Stop a queued or running job."""
    return show_job(control.cancel_job(deployment, project, job_id))


@router.post("/v1/jobs/{job_id}/retry", status_code=202, responses=_ENDED_IN_TIME)
async def retry_job(
    job_id: JobId,
    project: Submitter,
    deployment: Deployed,
    acceptance: Acceptance,
    retry: Retry | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Make a new job from this one's files, with the same flags or others."""
    job = await run_in_threadpool((retry or Retry()).submit, deployment, project, job_id, idempotency_key)
    return await acceptance.answer(job)


@router.post("/v1/jobs/{job_id}/reduce", status_code=202, responses=_ENDED_IN_TIME)
async def reduce_job(
    job_id: JobId,
    project: Submitter,
    deployment: Deployed,
    acceptance: Acceptance,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Make a job that shrinks this one's model while its failure holds."""
    job = await run_in_threadpool(reducing.reduce_job, deployment, project, job_id, idempotency_key)
    return await acceptance.answer(job)


@router.delete("/v1/jobs/{job_id}", status_code=204)
def delete_job(job_id: JobId, project: Admin, deployment: Deployed) -> None:
    """Forget a job, and stop it if it runs."""
    control.delete_job(deployment, project, job_id)
