"""A job's dumps, one at a time: against the one before, against another job's, or whole."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from tensorkiln_service.dashboard.rendering import Showing
from tensorkiln_service.dashboard.steps import Steps
from tensorkiln_service.dashboard.viewer import Choice, view_step
from tensorkiln_service.parameters import Deployed
from tensorkiln_service.routes.jobs import NamedJob
from tensorkiln_service.schemas import show_job
from tensorkiln_workers.jobs.queries import find_job
from tensorkiln_workers.refusals import NotFoundError

router = APIRouter()


@router.get("/jobs/{job_id}/passes")
def show_passes(page: Showing, job: NamedJob, deployment: Deployed, choice: Annotated[Choice, Query()]) -> Response:
    steps = others = Steps(job, deployment.blobs)
    if not steps.all or not job.has_ended:
        return page.show("passes_absent.html", job=show_job(job))
    step = steps.find(choice.step) if choice.step else steps.all[0]
    if step is None:
        raise NotFoundError(f"job {job.id} has no dump named {choice.step!r}")
    if choice.against:
        others = Steps(find_job(deployment.database, job.project, choice.against), deployment.blobs)
    base = others.find(step.key) if choice.against else steps.before(step)
    return page.show(
        "passes.html",
        job=show_job(job),
        steps=steps,
        step=step,
        others=others,
        base=base,
        choice=choice,
        listing=view_step(steps, step, base, choice),
    )
