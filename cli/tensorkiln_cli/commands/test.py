"""`tensorkiln test`"""

from __future__ import annotations

import os
import textwrap
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensorkiln.flag_parsing import UsageError
from tensorkiln.rendering import printable
from tensorkiln_cli.compiler_flags import read_flags
from tensorkiln_cli.progress import progress
from tensorkiln_cli.reporting import EXIT_FAILED, diagnostics_text

if TYPE_CHECKING:
    from tensorkiln.triage.cases import Case
    from tensorkiln.triage.results import CaseResult

# Beyond this many, the diagnostics of one case would bury the other cases.
_SHOWN_DIAGNOSTICS = 5


def command(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Folders to search, case folders, models, or archives of cases.")],
    only: Annotated[
        list[str] | None,
        typer.Option("-k", "--only", help="Run the cases whose name holds this text or shell pattern."),
    ] = None,
    expected_failures: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A TOML list of the cases that must fail, and how.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the results here as JUnit XML.")] = None,
    jobs: Annotated[
        int | None, typer.Option("-j", "--jobs", min=1, help="Cases at once. One a core by default.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.01, max=1e6, help="The seconds that one case may take.")] = 300.0,
    blame: Annotated[bool, typer.Option(help="Find the first wrong node and pass of each mismatch.")] = True,
    verbose: Annotated[bool, typer.Option("-v", "--verbose", help="List every case, with its warnings.")] = False,
) -> None:
    """Run the case folders and .mlir tests under each path. Exits 1 on a result that is not the expected one."""
    flags = read_flags(context.args)
    from tensorkiln.triage.running import run_cases
    from tensorkiln.triage.settings import read_expected_failures

    listed = read_expected_failures(expected_failures) if expected_failures else []
    cases = _select(paths, only or [])
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    results: list[CaseResult] = []
    start, done = time.monotonic(), 0
    with progress("Testing") as shown:

        def watch(_: object) -> None:
            failed = sum(not result.verdict.is_good for result in results)
            shown.update(f"{failed} failed" if failed else "", done, len(cases))

        jobs = jobs or os.cpu_count() or 1
        for case, ended in run_cases(
            cases, flags, jobs=jobs, timeout=timeout, expected_failures=listed, blame=blame, watch=watch
        ):
            done += 1
            results += ended
            for result in ended:
                if verbose or not result.verdict.is_good:
                    shown.clear()
                    print(_describe(case, result), flush=True)
    if junit:
        from tensorkiln.triage.junit import render_junit

        junit.write_bytes(render_junit(sorted(results, key=lambda result: result.name)))
    counts = Counter(result.verdict for result in results).most_common()
    print(", ".join(f"{count} {verdict}" for verdict, count in counts), f"in {time.monotonic() - start:.1f} s")
    raise typer.Exit(0 if all(result.verdict.is_good for result in results) else EXIT_FAILED)


def _select(paths: list[Path], patterns: list[str]) -> list[Case]:
    from tensorkiln.triage.cases import find_cases

    cases = find_cases(paths)
    chosen = [case for case in cases if any(fnmatchcase(case.name, f"*{pattern}*") for pattern in patterns or [""])]
    if not chosen:
        raise UsageError(f"none of the {len(cases)} cases has a name with {' or '.join(map(repr, patterns))}")
    return chosen


def _describe(case: Case, result: CaseResult) -> str:
    lines = [diagnostics_text(result.most_telling(_SHOWN_DIAGNOSTICS), case.model)] if result.diagnostics else []
    if len(result.diagnostics) > _SHOWN_DIAGNOSTICS:
        lines.append(f"... and {len(result.diagnostics) - _SHOWN_DIAGNOSTICS} more")
    if result.expected and not result.verdict.is_good:
        lines.append(f"the expected failure is {result.expected.fingerprint}" if result.fingerprint else result.summary)
    heading = f"{result.verdict.upper().replace('-', ' ')} {result.name}" + (
        f"  [{result.fingerprint}]" if result.fingerprint else ""
    )
    return printable("\n".join([heading, *(textwrap.indent(line, "    ") for line in lines)]))
