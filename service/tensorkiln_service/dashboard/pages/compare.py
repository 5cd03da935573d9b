"""Two jobs side by side, and the pass at which they part."""

from fastapi import APIRouter, Response

from tensorkiln_service.dashboard.pages.job import pass_times
from tensorkiln_service.dashboard.rendering import Showing
from tensorkiln_service.dashboard.steps import Steps
from tensorkiln_service.parameters import Deployed, PlainText
from tensorkiln_service.routes.jobs import NamedJob
from tensorkiln_service.schemas import show_job
from tensorkiln_workers.jobs.queries import JobFilter, find_job, list_jobs

router = APIRouter()

_CANDIDATES = 20


@router.get("/jobs/{job_id}/compare")
def compare_jobs(page: Showing, job: NamedJob, deployment: Deployed, against: PlainText = "") -> Response:
    """`against` may be a job's id or its page's address."""
    shown = show_job(job)
    if not against.strip():
        alike = list_jobs(deployment.database, job.project, JobFilter(name=job.name), None, _CANDIDATES).jobs
        return page.show("compare_choice.html", job=shown, candidates=[show_job(x) for x in alike if x.id != job.id])
    other_id = against.strip().rpartition("/jobs/")[2].partition("/")[0]
    other = find_job(deployment.database, job.project, other_id)
    ours, theirs = Steps(job, deployment.blobs), Steps(other, deployment.blobs)
    return page.show(
        "compare.html",
        job=shown,
        other=show_job(other),
        times=(pass_times(show_job(other)), pass_times(shown)),
        pairs=[(step, base) for step in ours.all if (base := theirs.find(step.key))],
    )
