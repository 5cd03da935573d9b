"""Runs cases, each in a process of its own, and judges their results against what was expected."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path

from tensorkiln.diagnostics import Diagnostic, Location, Outcome, Severity
from tensorkiln.driver import compile_model
from tensorkiln.flags import Flags
from tensorkiln.splits import compile_split, read_splits
from tensorkiln.triage.blame import with_blame
from tensorkiln.triage.cases import Case
from tensorkiln.triage.children import AnnouncingObserver, Death, Stage, map_in_children
from tensorkiln.triage.datasets import has_data
from tensorkiln.triage.fingerprints import fingerprint
from tensorkiln.triage.settings import (
    CASE_SETTINGS,
    CaseSettings,
    ExpectedFailure,
    ListedFailure,
    SettingsError,
    find_expected_failure,
    read_case_settings,
)
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.validation import Validation, validate

DEFAULT_TIMEOUT_SECONDS = 300.0
_EXAMPLE = Path(__file__).parents[1] / "examples" / "mlp.onnx"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    EXPECTED_FAILURE = "failed as expected"
    FAILED_DIFFERENTLY = "failed differently"
    UNEXPECTED_PASS = "passed unexpectedly"

    @property
    def is_good(self) -> bool:
        return self in (Verdict.PASSED, Verdict.EXPECTED_FAILURE)


@dataclass(frozen=True)
class CaseResult:
    """A `.mlir` test has one result for each split."""

    name: str
    outcome: Outcome
    diagnostics: tuple[Diagnostic, ...]
    seconds: float = 0.0
    library_bytes: int | None = None
    validation: Validation | None = None
    expected: ExpectedFailure | None = None

    @property
    def fingerprint(self) -> str | None:
        return fingerprint(self.outcome, self.diagnostics)

    @property
    def verdict(self) -> Verdict:
        if self.expected is None:
            return Verdict.FAILED if self.fingerprint else Verdict.PASSED
        if self.fingerprint is None:
            return Verdict.UNEXPECTED_PASS
        return Verdict.EXPECTED_FAILURE if self.expected.covers(self.fingerprint) else Verdict.FAILED_DIFFERENTLY

    @property
    def summary(self) -> str:
        """One line on what went wrong."""
        if self.expected and self.outcome is Outcome.OK:
            return f"it passes now, so remove its expected failure ({self.expected.reason})"
        return "".join(found.message.partition("\n")[0] for found in self.most_telling(1))

    def most_telling(self, count: int) -> list[Diagnostic]:
        """Errors come before warnings, and a crash, which is reported last, before all."""
        in_order = self.diagnostics[::-1] if self.outcome is Outcome.CRASH else self.diagnostics
        return sorted(in_order, key=lambda found: found.severity is not Severity.ERROR)[:count]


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
    _warm_up(flags)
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


def validate_case(subject: Subject, library: Path, folder: Path | None, *, blame: bool = True) -> Validation:
    """Validates with the data and the tolerance that the case folder has, and blames a mismatch."""
    try:
        tolerance = read_case_settings(folder).comparison if folder else None
    except SettingsError as error:
        return Validation("not-run", Outcome.INVALID, diagnostics=(_bad_settings(error),))
    data = folder if folder and has_data(folder) else None
    validation = validate(subject, library, data=data, tolerance=tolerance, timed=subject.flags.validate_)
    if blame and validation.evidence:
        validation = with_blame(subject, validation)
    return replace(validation, evidence=None)


def _warm_up(flags: Flags) -> None:
    """Children inherit what a first compilation imports and caches, which takes longer than a small case does."""
    with tempfile.TemporaryDirectory() as scratch:
        target = flags.model_dump(include={"target_triple", "target_cpu", "target_features"})
        compile_model(_EXAMPLE, Path(scratch, "model.so"), Flags(**target))


def _bad_settings(error: SettingsError) -> Diagnostic:
    return Diagnostic("bad-case-settings", str(error), Location(CASE_SETTINGS), "parse")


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
        return CaseResult(case.name, Outcome.INVALID, (_bad_settings(error),))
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
