"""Times the dashboard's pages: `python -m benchmarks.dashboard [MEASURE...]`. `large_model` needs Chromium."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import insert, select
from sqlalchemy.orm import Session
from tests.support.browsers import chromium, open_tab
from tests.support.services import Api, serving, slow_model
from tests.support.showcase import DUMPS, chain, fill, run_suite, suite_case

from benchmarks.service import STORED_JOBS, run_measures
from tensorkiln_workers.digests import digest
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.group_tables import Group, Observation, Spell
from tensorkiln_workers.store.run_tables import Run, RunResult
from tensorkiln_workers.store.tables import Job, JobFile, Label, Row

SUITE_CASES = 860
STORED_GROUPS = 2000
NODES = 5000
ROUNDS = 5
# Reading a pixel waits until the canvas is really drawn.
_FRAME_MS = """async () => {
    const [canvas, times] = [document.querySelector("canvas"), []];
    for (let frame = 0; frame < 31; frame++) {
        await new Promise(requestAnimationFrame);
        let started;
        requestAnimationFrame(() => (started = performance.now()));
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "0" }));
        await new Promise(requestAnimationFrame);
        canvas.getContext("2d").getImageData(0, 0, 1, 1);
        times.push(performance.now() - started);
    }
    return times.sort((one, other) => one - other)[15];
}"""


def pages(folder: Path) -> Iterator[str]:
    with serving(folder) as server:
        api = server.api
        addresses = fill(api, "demo")
        _report_suite(api, "good", failing_every=SUITE_CASES)
        run = _report_suite(api, "bad", failing_every=10)
        database = Database(Settings(data=server.data, database_url=None, redis_url=None))
        with database.writing(None) as session:
            group = _multiply(session, run["id"])
        database.engine.dispose()
        # That wrote over a gigabyte, behind which a page would queue for the disk.
        os.sync()
        addresses |= {
            "failures, searched": "/?q=operator+supported&sort=count&state=all&offset=1000",
            "failures, searched by id": f"/?q={run['id']}",
            "runs of a large suite, with charts": "/runs?suite=large",
            "group of 10,000 models": f"/groups/{group}",
            f"run of {SUITE_CASES} cases": f"/runs/{run['id']}",
            "case with a long history": f"/runs/{run['id']}/case?name=case0",
            "jobs, filtered": "/jobs?outcome=unsupported&label=case=case10",
            "jobs, by a part of every name": "/jobs?name=ONNX",
            "jobs, by a part of a few cases' names": "/jobs?name=se85&outcome=unsupported",
            "jobs, by a part of no name": "/jobs?name=absent&outcome=ok&state=done",
            "jobs, by name and label": f"/jobs?name=case&label=run={run['id']}",
            "picture": f"{addresses['job']}/picture",
        }
        for name, address in addresses.items():
            yield _timed(name, lambda address=address: api.get(address).raise_for_status())


def large_model(folder: Path) -> Iterator[str]:
    """Each time is until the browser has loaded and drawn the page."""
    with serving(folder) as server, chromium() as browser, open_tab(browser, server.url) as tab:
        job = server.api.submit(slow_model(NODES), flags=DUMPS)
        while job["state"] != "done":
            job = server.api.wait(job)
        operators = ["Neg"] * (NODES // 2) + ["Unknown"] + ["Neg"] * (NODES // 2 - 1)
        failed = server.api.compile(chain(*operators, domain="com.example"))
        lines = {dump["pass"]: server.api.download(dump).count(b"\n") for dump in job["dumps"]}
        passes = f"/jobs/{job['id']}/passes"
        addresses = {
            f"job of {NODES:,} nodes": f"/jobs/{job['id']}",
            f"graph of a failure among {NODES:,} nodes": f"/jobs/{failed['id']}",
            f"a node in {lines['lower']:,} lines": f"{passes}?step=lower&node=x4000",
        }
        for step in ("lower", "fuse", "plan", "generate", "llvm", "codegen"):
            addresses[f"{step}, {lines[step]:,} lines"] = f"{passes}?step={step}"

        def open_page(address: str) -> None:
            assert tab.goto(address).ok
            if tab.locator("canvas").count():
                tab.wait_for_selector("canvas[data-seen]", state="attached")
            tab.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")

        # These come first, so that theirs are the first visits.
        for name, address in addresses.items():
            yield _timed(f"the answer of {name}", lambda address=address: server.api.get(address).raise_for_status())
        for name, address in addresses.items():
            yield _timed(name, lambda address=address: open_page(address))
        compare = f"/jobs/{job['id']}/compare?against={job['id']}"
        yield _timed(f"the answer of a comparison of {NODES:,} nodes", lambda: server.api.get(compare))
        open_page(f"/jobs/{job['id']}")
        yield f"a frame of the picture of {NODES:,} nodes, all in view: {tab.evaluate(_FRAME_MS):.0f} ms"


def _timed(name: str, action: Callable[[], object]) -> str:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    return f"{name}: {statistics.median(times):.0f} ms, and {times[0]:.0f} ms the first time"


def _report_suite(api: Api, commit: str, failing_every: int) -> dict[str, Any]:
    """Results as a client reports them, which makes a job for each and compiles nothing."""
    place = {"file": "model.onnx", "node": "n", "op": "Missing"}
    found = {"code": "unsupported-operator", "message": "the operator is not supported", "location": place}
    passed, failed = {"outcome": "ok", "compile_seconds": 0.1}, {"outcome": "unsupported", "diagnostics": [found]}
    case = suite_case(api, "", chain("Neg"))
    results = (passed if number % failing_every else failed for number in range(SUITE_CASES))
    cases = [case | {"name": f"case{number}", "results": {"": [result]}} for number, result in enumerate(results)]
    return run_suite(api, cases, suite="large", commit=commit, build="reported")


def _multiply(session: Session, run_id: str) -> str:
    """Copies the run with its jobs, results and observations, and its one group with its spells. Gives that group."""

    def rows(table: type[Row], *conditions: Any) -> Sequence[Mapping[Any, Any]]:
        return session.execute(select(table.__table__).where(*conditions)).mappings().all()

    [run], results = rows(Run, Run.id == run_id), rows(RunResult, RunResult.run_id == run_id)
    job_ids = [result["job_id"] for result in results]
    jobs = rows(Job, Job.id.in_(job_ids))
    parts = {table: rows(table, table.job_id.in_(job_ids)) for table in (JobFile, Label)}
    observations = rows(Observation, Observation.run_id == run_id)
    for copy in range(-(-STORED_JOBS // SUITE_CASES)):
        older = {id: f"{copy:06x}{id[6:]}" for id in (run_id, *job_ids)}
        session.execute(insert(Run), [{**run, "id": older[run_id], "baseline_id": None}])
        session.execute(insert(Job), [{**job, "id": older[job["id"]]} for job in jobs])
        for table, originals in parts.items():
            session.execute(insert(table), [{**row, "job_id": older[row["job_id"]]} for row in originals])
        copies = [{**row, "run_id": older[run_id], "job_id": older[row["job_id"]]} for row in results]
        session.execute(insert(RunResult), copies)
        earlier = {"position": older[run_id], "run_id": older[run_id]}
        session.execute(insert(Observation), [{**it, **earlier, "job_id": older[it["job_id"]]} for it in observations])

    seen = rows(Spell, Spell.run_id == run_id)[0]
    [group] = rows(Group, Group.id == seen["group_id"])
    others = [f"Op{number}" for number in range(STORED_GROUPS)]
    session.execute(insert(Group), [{**group, "id": op, "operator": op, "missing_operators": [op]} for op in others])
    owners = enumerate([*others, *[group["id"]] * 10_000])
    copies = [{**seen, **dict.fromkeys(("subject", "model", "words"), digest(at)), "group_id": id} for at, id in owners]
    session.execute(insert(Spell), copies)
    return str(group["id"])


if __name__ == "__main__":
    run_measures(__doc__, pages, large_model)
