"""One group: the smallest model that fails so, what is to blame, and since when."""

from fastapi import APIRouter, Response

from tensorkiln_service.access import Reader, Submitter
from tensorkiln_service.dashboard.findings import findings_of
from tensorkiln_service.dashboard.rendering import Showing, see
from tensorkiln_service.dashboard.reproducers import blame_of, bug_report, read_reduced
from tensorkiln_service.parameters import Deployed, Id
from tensorkiln_service.schemas import show_job
from tensorkiln_workers.groups import queries, reducing
from tensorkiln_workers.jobs.queries import find_job
from tensorkiln_workers.refusals import ConflictError
from tensorkiln_workers.runs.queries import find_run

router = APIRouter()

_SHOWN_SIGHTINGS = 20


@router.get("/groups/{group_id}")
def show_group(page: Showing, group_id: Id, project: Reader, deployment: Deployed) -> Response:
    database = deployment.database
    group = queries.find_group(database, project, group_id)
    sightings = queries.list_sightings(database, project, group_id, _SHOWN_SIGHTINGS)
    latest = find_job(database, project, sightings[0].job_id) if sightings else None
    failed = show_job(latest) if latest else None
    reduction = show_job(find_job(database, project, group.reduction_id)) if group.reduction_id else None
    reduced = read_reduced(reduction, deployment.blobs, project)
    first_bad = find_run(database, project, group.first_run_id) if group.first_run_id else None
    return page.show(
        "group.html",
        group=group,
        trend=queries.trend(group),
        sightings=sightings,
        models=queries.count_models(database, project, group_id),
        failed=failed,
        findings=findings_of(latest, group_id) if latest else [],
        reduction=reduction,
        reduced=reduced,
        will_reduce=group.wants_reduction and deployment.settings.auto_reduce,
        blame=blame_of(failed, reduction),
        first_bad=first_bad,
        baseline=find_run(database, project, first_bad.baseline_id) if first_bad and first_bad.baseline_id else None,
        report=bug_report(group, page.origin + page.path, failed, reduction, reduced, first_bad),
    )


@router.post("/groups/{group_id}/reduce")
def reduce_group(group_id: Id, project: Submitter, deployment: Deployed) -> Response:
    queries.find_group(deployment.database, project, group_id)
    sightings = queries.list_sightings(deployment.database, project, group_id, 1)
    if not sightings:
        raise ConflictError("none of this group's jobs is kept any more")
    reducing.reduce_job(deployment, project, sightings[0].job_id, group_id=group_id)
    return see(f"/groups/{group_id}")
