"""Runs a `.mlir` file as a test: each split under each of its `// RUN:` lines, held to its annotations and checks."""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tensorkiln.building.builds import build_split
from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.driver.opt import PASS_NAMES, Result, judge, run_opt
from tensorkiln.driver.report import Dump, Observer
from tensorkiln.driver.splits import CalibrationData, Run, Split, read_splits, runs_by_section
from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import RunLine
from tensorkiln.frontends.mlir.checks import has_checks
from tensorkiln.frontends.mlir.expectations import has_expectations
from tensorkiln.frontends.sections import Section
from tensorkiln.triage.cases.run_lines import stated_runs

if TYPE_CHECKING:
    from tensorkiln.triage.validation.checking import Validation

_FUNCTION = re.compile(r"^[^/\n]*\bfunc\b", re.MULTILINE)


@dataclass(frozen=True)
class SplitResult:
    """`ok` is a pass, and `mismatch` an annotation or a check that does not hold."""

    name: str
    outcome: Outcome
    diagnostics: tuple[Diagnostic, ...]
    validation: Validation | None = None
    is_only_compiled: bool = False


def run_mlir_test(
    path: Path, explicit: Flags, name: str | None = None, calibration: CalibrationData | None = None
) -> list[SplitResult]:
    """Never raises."""
    splits = read_splits(path, explicit, name)
    file, sections = splits[0].name, [split.section for split in splits if split.section is not None]
    if not sections:
        result = _compile(splits[0], [])
        return [SplitResult(file, result.outcome, result.diagnostics)]
    results, expects_something = [], any(has_checks(each) or has_expectations(each) for each in sections)
    for number, (section, runs) in enumerate(
        zip(sections, runs_by_section(sections, file, PASS_NAMES), strict=True), 1
    ):
        split = Split(path, file, explicit, number, section, calibration=calibration)
        validations: list[Validation] = []
        followed = runs or [_implied_run(section, expects_something)]
        outcomes = [_run(split, section, run, runs, validations) for run in followed]
        failed = next((result for result in outcomes if result.outcome is not Outcome.OK), outcomes[0])
        validation = max(
            validations, key=lambda each: (each.outcome is failed.outcome, each.status != "matched"), default=None
        )
        is_judged = validations or has_checks(section) or has_expectations(section)
        is_plain = all(run.request.mode == "compile" and not run.request.expects_failure for run in followed)
        title = file if len(splits) == 1 else f"{file}#{number}"
        results.append(SplitResult(title, failed.outcome, failed.diagnostics, validation, is_plain and not is_judged))
    return results


def _implied_run(section: Section, expects_something: bool) -> Run:
    """Without a RUN line, a file that says what it expects goes through `opt`, and a plain function is compiled."""
    is_plain = not expects_something and _FUNCTION.search(section.text)
    return Run(RunLine("compile" if is_plain else "opt", Flags(), []))


def _run(split: Split, section: Section, run: Run, siblings: list[Run], validations: list[Validation]) -> Result:
    if run.error is not None:
        return Result(Outcome.INVALID, (run.error,))
    request, others = run.request, [sibling.request for sibling in siblings]
    # Annotations and checks that no RUN line asks for still count, rather than pass unread.
    if not any(other.verify_diagnostics for other in others):
        request = replace(request, verify_diagnostics=has_expectations(section) and not request.expects_failure)
    if all(other.filecheck is None for other in others):
        request = replace(request, filecheck=())
    request = replace(request, flags=request.flags.overridden_by(split.flags))
    plain = replace(request, verify_diagnostics=False, filecheck=None)
    if request.mode == "compile":
        flags = request.flags.overridden_by(Flags(validate=True)) if stated_runs(section) else request.flags
        result = _compile(replace(split, flags=flags), validations)
    else:
        result = run_opt(section, split.name, plain if request.expects_failure else request)
    if request.expects_failure:
        result = _invert(result, Location(split.name, section.line, 1))
    if request.expects_failure or request.mode == "compile":
        result = judge(result, section, split.name, request)
    return replace(result, diagnostics=(*run.warnings, *result.diagnostics))


def _invert(result: Result, start: Location) -> Result:
    """Under lit's `not` the command must fail, and the checks read what it says."""
    if result.outcome is Outcome.OK:
        message = "the RUN line starts with `not`, but the command succeeded"
        return Result(Outcome.MISMATCH, (Diagnostic("missing-diagnostic", message, start, "test"),))
    is_no_answer = result.outcome in (Outcome.CRASH, Outcome.UNCHECKED)
    return result if is_no_answer else Result(Outcome.OK, (), render_text(result.diagnostics))


class _Dumps(Observer):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def dumped(self, dump: Dump) -> None:
        self.texts.append(dump.text)


def _compile(split: Split, validations: list[Validation]) -> Result:
    """The checks of a compilation read the dumps that its flags ask for. Its validation is added to `validations`."""
    dumps = _Dumps()
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        build = build_split(split, Path(folder, "model.so"), dumps)
    validations += filter(None, [build.validation])
    return Result(build.outcome, build.diagnostics, "".join(dumps.texts))
