"""Runs, each one's results against its baseline, and a case through its runs."""

from typing import Literal

from fastapi import APIRouter, Response
from rich.filesize import decimal

from tensorkiln.triage.results.verdicts import Change, Mark, Verdict
from tensorkiln_service.access import Reader, Submitter
from tensorkiln_service.dashboard import snippets
from tensorkiln_service.dashboard.charts import Chart, Sample, chart
from tensorkiln_service.dashboard.formats import duration
from tensorkiln_service.dashboard.rendering import Offset, Showing, see
from tensorkiln_service.parameters import Cursor, Deployed, Id, PlainText
from tensorkiln_service.routes.runs import NamedRun
from tensorkiln_workers.runs import control, queries
from tensorkiln_workers.runs.history import case_history
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.run_tables import Run, RunState, RunVerdict

router = APIRouter()

_PAGE_RUNS = 30
_PAGE_RESULTS = 100
_CHARTED_RUNS = 40


@router.get("/runs")
def show_runs(
    page: Showing,
    project: Reader,
    deployment: Deployed,
    suite: PlainText = "",
    branch: PlainText = "",
    commit: PlainText = "",
    cursor: Cursor = None,
) -> Response:
    database, wanted = deployment.database, queries.RunFilter(suite, branch.strip(), commit.strip())
    found = queries.list_runs(database, project, wanted, cursor or None, _PAGE_RUNS)
    # A line through several suites or branches would mean nothing.
    charted = queries.RunFilter(
        found.runs[0].suite if found.runs else suite,
        wanted.branch or deployment.settings.main_branch,
        "",
        RunState.DONE,
    )
    return page.show(
        "runs.html",
        runs=[(run, _pass_rate(run)) for run in found.runs],
        next=found.next_cursor,
        suites=queries.list_suites(database, project),
        charted=charted,
        charts=_suite_charts(database, project, charted) if found.runs else [],
        command=snippets.run_command(page),
    )


def _pass_rate(run: Run) -> float | None:
    """A case that only had to compile, and did, counts for neither side."""
    total: int = sum(run.counts.get(verdict, 0) for verdict in Verdict if verdict is not Verdict.COMPILED)
    passed: int = sum(run.counts.get(verdict, 0) for verdict in (Verdict.PASSED, Verdict.UNEXPECTED_PASS))
    return passed / total if total else None


def _suite_charts(database: Database, project: str, wanted: queries.RunFilter) -> list[Chart]:
    runs = [run for run in queries.list_runs(database, project, wanted, None, _CHARTED_RUNS).runs if not run.partial]
    rates = [Sample(run, _pass_rate(run), run.verdict == RunVerdict.FAILED) for run in runs]
    charts = [
        chart("Pass rate", rates, "{:.1%}".format, is_rate=True),
        chart("Compile time, in all", [Sample(run, run.compile_seconds) for run in runs], duration),
        chart("Latency, geometric mean", [Sample(run, run.latency_seconds) for run in runs], duration),
    ]
    return charts if runs else []


@router.get("/runs/{run_id}")
def show_run(
    page: Showing,
    run: NamedRun,
    deployment: Deployed,
    verdict: Verdict | Literal[""] = "",
    change: Change | Literal[""] = "",
    mark: Mark | Literal[""] = "",
    q: PlainText = "",
    offset: Offset = 0,
) -> Response:
    database = deployment.database
    wanted = queries.ResultFilter(verdict or None, change or None, mark or None, q.strip())
    found = queries.list_results(database, run, wanted, offset, _PAGE_RESULTS)
    return page.show(
        "run.html",
        run=run,
        baseline=queries.find_run(database, run.project, run.baseline_id) if run.baseline_id else None,
        found=found,
        next=offset + _PAGE_RESULTS if offset + _PAGE_RESULTS < found.total else None,
        terms={"verdict": list(Verdict), "change": list(Change), "mark": list(Mark)},
        deliveries=queries.list_deliveries(database, run),
    )


@router.post("/runs/{run_id}/cancel")
def cancel_run(run_id: Id, project: Submitter, deployment: Deployed) -> Response:
    return see(f"/runs/{control.cancel_run(deployment, project, run_id).id}")


@router.get("/runs/{run_id}/case")
def show_case(page: Showing, run: NamedRun, deployment: Deployed, name: PlainText, variant: PlainText = "") -> Response:
    history = case_history(deployment.database, run, name, variant, _CHARTED_RUNS)
    entries = history.entries
    latencies = [Sample(run, result.latency.median if result.latency else None) for run, result in entries]
    sizes = [Sample(run, result.library_bytes) for run, result in entries]
    charts = [
        chart("Compile time", [Sample(run, result.compile_seconds) for run, result in entries], duration),
        chart("Latency", latencies, duration),
        chart("Library size", sizes, lambda size: decimal(round(size))),
    ]
    return page.show("case.html", run=run, history=history, charts=charts)
