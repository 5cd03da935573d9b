"""Runs cases, in child processes."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tensorkiln.diagnostics import Diagnostic, Location, Outcome, RejectionError
from tensorkiln.driver.children import AnnouncingObserver, Death, Stage, map_in_children
from tensorkiln.driver.report import Report
from tensorkiln.driver.splits import Split, compile_split
from tensorkiln.driver.warming import warm_up
from tensorkiln.flags import Flags
from tensorkiln.triage.case_validation import validate_case
from tensorkiln.triage.cases import Case, with_local_calibration
from tensorkiln.triage.cases.overrides import fed_by
from tensorkiln.triage.cases.run_lines import stated_runs
from tensorkiln.triage.cases.settings import CaseSettings, SettingsError
from tensorkiln.triage.results.expectations import ListedFailure, find_expected_failure
from tensorkiln.triage.results.measurements import Measurement
from tensorkiln.triage.results.precision_reports import PrecisionReport
from tensorkiln.triage.results.verdicts import CaseResult
from tensorkiln.triage.validation.checking import Validation
from tensorkiln.triage.validation.subjects import Subject

DEFAULT_TIMEOUT_SECONDS = 300.0


class Bench:
    """Where a case's library is made and checked. A service has its own, which keeps the library."""

    def __init__(self, library: Path, *, blame: bool = True) -> None:
        self.library, self.blame = library, blame

    def read(self, case: Case, flags: Flags) -> list[Split]:
        return [fed_by(case, split) for split in case.splits(flags)]

    def compile(self, split: Split) -> Report:
        return compile_split(split, self.library, AnnouncingObserver())


def run_cases(
    cases: Sequence[Case],
    flags: Flags,
    *,
    jobs: int,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    expected_failures: Sequence[ListedFailure] = (),
    variant: str = "",
    blame: bool = True,
    watch: Callable[[Stage], None] | None = None,
) -> Iterator[tuple[Case, list[CaseResult]]]:
    """Each case with its results, as it ends. `variant` names the entry of a matrix that `flags` stand for."""
    warm_up(flags)
    settings = {case.name: _readable_settings(case) for case in cases}
    for case, measurements in map_in_children(
        partial(run_case, flags=flags, blame=blame),
        cases,
        jobs=jobs,
        timeout=lambda case: settings[case.name].timeout or timeout,
        watch=watch,
    ):
        if isinstance(measurements, Death):
            found = measurements.at(Location(case.model.name))
            measurements = [Measurement(outcome=measurements.outcome, diagnostics=(found,))]
        results = []
        for measurement in measurements:
            name = measurement.name_in(case.name)
            expected = find_expected_failure(expected_failures, name, variant) or settings[case.name].expected_failure
            results.append(CaseResult.of(measurement, name, variant=variant, expected=expected))
        yield case, results


def run_case(case: Case, flags: Flags, *, blame: bool = True) -> list[Measurement]:
    """Runs it in this process. `flags` override the case's own."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return measure_case(with_local_calibration(case, flags), flags, Bench(Path(scratch, "model.so"), blame=blame))


def measure_case(case: Case, flags: Flags, bench: Bench) -> list[Measurement]:
    start, is_test = time.perf_counter(), case.is_mlir_test and case.refusal is None
    measurements = _run_mlir_test(case, flags) if is_test else [_run_model(case, flags, bench)]
    seconds = (time.perf_counter() - start) / len(measurements)
    return [measurement.model_copy(update={"seconds": seconds}) for measurement in measurements]


def _readable_settings(case: Case) -> CaseSettings:
    """The case itself will report a fault in them."""
    try:
        return case.settings
    except SettingsError:
        return CaseSettings()


def _run_mlir_test(case: Case, flags: Flags) -> list[Measurement]:
    from tensorkiln.testing.mlir_tests import run_mlir_test

    calibration = case.calibrating(Split(case.model, case.name, flags)).calibration
    splits = run_mlir_test(case.model, flags, case.model.name, calibration)
    return [
        Measurement(
            split=number if len(splits) > 1 else None,
            outcome=split.outcome,
            diagnostics=split.diagnostics,
            validation=split.validation.summarise() if split.validation else None,
            compile_only=split.is_only_compiled and split.outcome is Outcome.OK,
            unchecked_allowed=split.validation is not None and _is_allowed(split.validation),
        )
        for number, split in enumerate(splits, 1)
    ]


def _run_model(case: Case, flags: Flags, bench: Bench) -> Measurement:
    split, *others = bench.read(case, flags)
    if others:
        message = f"a case folder's model is one module, but this file has {len(others) + 1} splits"
        found = Diagnostic("several-models", message, Location(case.model_name, others[0].line, 1), "parse")
        return Measurement(outcome=Outcome.INVALID, diagnostics=(found,))
    report = bench.compile(split)
    if report.outcome is not Outcome.OK:
        return Measurement(outcome=report.outcome, diagnostics=report.diagnostics)
    validation = None
    if split.flags.validate_ or _has_data(case) or stated_runs(split.section):
        validation = validate_case(Subject.of_split(split, report), bench.library, case, blame=bench.blame)
    return Measurement(
        outcome=validation.outcome if validation else Outcome.OK,
        diagnostics=(*report.diagnostics, *(validation.diagnostics if validation else ())),
        compile_seconds=sum(timing.seconds for timing in report.timings),
        library_bytes=sum(file.stat().st_size for file in (bench.library, *report.companions)),
        validation=validation.summarise() if validation else None,
        precision=PrecisionReport.of(report.precision),
        compile_only=validation is None,
        unchecked_allowed=validation is not None and _is_allowed(validation),
    )


def _has_data(case: Case) -> bool:
    try:
        return bool(case.data_files)
    except RejectionError:
        return True  # Reading it says what is wrong.


def _is_allowed(validation: Validation) -> bool:
    return validation.outcome is Outcome.OK and validation.status != "matched"
