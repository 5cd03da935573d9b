"""Runs cases, in child processes."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.flags import Flags
from tensorkiln.splits import compile_split, read_splits
from tensorkiln.triage.case_validation import validate_case
from tensorkiln.triage.cases import Case
from tensorkiln.triage.children import AnnouncingObserver, Death, Stage, map_in_children
from tensorkiln.triage.datasets import has_data
from tensorkiln.triage.results import CaseResult
from tensorkiln.triage.settings import (
    CaseSettings,
    ListedFailure,
    SettingsError,
    find_expected_failure,
    read_case_settings,
)
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.warming import warm_up

DEFAULT_TIMEOUT_SECONDS = 300.0


def run_cases(
    cases: Sequence[Case],
    flags: Flags,
    *,
    jobs: int,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    expected_failures: Sequence[ListedFailure] = (),
    blame: bool = True,
    watch: Callable[[Stage], None] | None = None,
) -> Iterator[tuple[Case, list[CaseResult]]]:
    """Each case with its results, as it ends."""
    warm_up(flags)
    runnable: dict[str, CaseSettings] = {}
    for case in cases:
        try:
            runnable[case.name] = _settings(case)
        except SettingsError:
            yield case, run_case(case, flags)
    for case, results in map_in_children(
        partial(run_case, flags=flags, blame=blame),
        [case for case in cases if case.name in runnable],
        jobs=jobs,
        timeout=lambda case: runnable[case.name].timeout or timeout,
        watch=watch,
    ):
        if isinstance(results, Death):
            found = results.at(Location(case.model.name))
            results = [CaseResult(case.name, results.outcome, (found,), expected=runnable[case.name].expected_failure)]
        listed = partial(find_expected_failure, expected_failures)
        yield case, [replace(result, expected=listed(result.name) or result.expected) for result in results]


def run_case(case: Case, flags: Flags, *, blame: bool = True) -> list[CaseResult]:
    """Runs it in this process. `flags` override the case's own."""
    start = time.perf_counter()
    results = _run_mlir_test(case, flags) if case.is_mlir_test else [_run_model(case, flags, blame)]
    seconds = (time.perf_counter() - start) / max(len(results), 1)
    return [replace(result, seconds=seconds) for result in results]


def _settings(case: Case) -> CaseSettings:
    return read_case_settings(case.folder) if case.folder else CaseSettings()


def _run_mlir_test(case: Case, flags: Flags) -> list[CaseResult]:
    from tensorkiln.mlir_tests import run_mlir_test

    splits = run_mlir_test(case.model, flags, case.model.name)
    return [
        CaseResult(case.name + (f"#{number}" if len(splits) > 1 else ""), split.outcome, split.diagnostics)
        for number, split in enumerate(splits, 1)
    ]


def _run_model(case: Case, flags: Flags, blame: bool) -> CaseResult:
    try:
        settings = _settings(case)
    except SettingsError as error:
        return CaseResult(case.name, Outcome.INVALID, (error.diagnostic,))
    model = case.model.with_name(settings.model or case.model.name)
    split, *others = read_splits(model, settings.parse_flags().flags.overridden_by(flags))
    if others:
        message = f"a case folder's model is one module, but this file has {len(others) + 1} splits"
        found = Diagnostic("several-models", message, Location(model.name, others[0].line, 1), "parse")
        return CaseResult(case.name, Outcome.INVALID, (found,), expected=settings.expected_failure)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        library = Path(scratch, "model.so")
        report = compile_split(split, library, AnnouncingObserver())
        result = CaseResult(case.name, report.outcome, report.diagnostics, expected=settings.expected_failure)
        if report.outcome is not Outcome.OK:
            return result
        result = replace(result, library_bytes=library.stat().st_size)
        if not split.flags.validate_ and not (case.folder and has_data(case.folder)):
            return result
        validation = validate_case(Subject.of_split(split), library, case.folder, blame=blame)
    diagnostics = (*result.diagnostics, *validation.diagnostics)
    return replace(result, outcome=validation.outcome, diagnostics=diagnostics, validation=validation)
