"""A suite as a run on a service: sending it, and following it to its end."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tensorkiln.flag_parsing import UsageError
from tensorkiln.triage.cases import Case
from tensorkiln.triage.measurements import Measurement
from tensorkiln.triage.reports import Results
from tensorkiln.triage.results import CaseResult, Verdict
from tensorkiln_cli.client import Client, Document, OnProgress, RefusedError
from tensorkiln_cli.remote import case_files
from tensorkiln_workers.runs.suites import RunOptions, SuiteCase


def run_options(**options: Any) -> RunOptions:
    """Where they are not given, the branch and the commit are those of the working folder's repository."""
    options["branch"] = options["branch"] or _ask_git("--abbrev-ref", "HEAD")
    options["commit"] = options["commit"] or _ask_git("HEAD")
    try:
        return RunOptions(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"the run's {' '.join(map(str, problem['loc']))}: {problem['msg']}") from None


def send_run(
    client: Client,
    options: RunOptions,
    cases: Sequence[Case],
    roots: Sequence[Path],
    results: Mapping[Case, Sequence[CaseResult]] | None = None,
) -> Document:
    """With `results`, the service only records the run. `roots` are the paths that the user named."""
    files = {case: case_files(case, roots) for case in cases}
    hashes = client.upload([path for named in files.values() for path in named.values()])
    described = []
    for case, named in files.items():
        entry = SuiteCase.of(case, {name: hashes[path] for name, path in named.items()}).model_dump()
        for result in (results or {}).get(case, ()):
            entry["results"].setdefault(result.variant, []).append(
                result.model_dump(include={*Measurement.model_fields})
            )
        described.append(entry)
    # Names in a model may hold lone surrogates, which pydantic refuses to encode.
    body = json.dumps(options.model_dump() | {"cases": described}, ensure_ascii=False).encode(errors="replace")
    return client.submit_run(body)


def follow_run(client: Client, run: Document, on_progress: OnProgress) -> tuple[Document, Results]:
    """The run and its results, once it has ended. An interruption cancels it."""
    try:
        while run["state"] == "running":
            failed = sum(run["counts"][verdict] for verdict in Verdict if not verdict.is_good)
            on_progress(f"{failed} failed" if failed else "", run["cases"] - run["pending"], run["cases"])
            run = client.get(f"/v1/runs/{run['id']}", wait=1)
    except KeyboardInterrupt:
        with suppress(RefusedError):
            client.cancel_run(run)
        raise
    return run, Results.model_validate(client.get(f"/v1/runs/{run['id']}/results"))


def _ask_git(*question: str) -> str | None:
    try:
        answer = subprocess.run(["git", "rev-parse", *question], capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return None
    return answer.stdout.strip() if answer.returncode == 0 else None
