"""Runs a library and checks its outputs, against test data or else against oracles on seeded inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tensorkiln.diagnostics import Diagnostic, Findings, Location, Note, Outcome
from tensorkiln.ir.operations import entry_function
from tensorkiln.runtime.errors import RunError
from tensorkiln.triage.children import Stage, announce
from tensorkiln.triage.comparison import OutputCheck, Tolerance, compare_outputs
from tensorkiln.triage.datasets import DataSet, Interface, read_data_sets
from tensorkiln.triage.emulation import CannotRunError
from tensorkiln.triage.execution import Runner, as_compiled, open_library
from tensorkiln.triage.fingerprints import MISMATCH_CODES
from tensorkiln.triage.latency import Latency, measure_latency
from tensorkiln.triage.measurements import Blame, OutputError, Status, ValidationSummary
from tensorkiln.triage.oracles import OracleError, installed_oracles
from tensorkiln.triage.seeding import seeded_inputs
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.tolerances import choose_tolerance
from tensorkiln.triage.values import DataError, Datum

_LATENCY_SECONDS = 0.2
# Where validation was not asked for, as in a suite of a thousand cases, timing must cost next to nothing.
_BRIEF_LATENCY_SECONDS = 0.003
_RANDOM_OPERATORS = ("onnx.Random", "onnx.Bernoulli", "onnx.Multinomial")


@dataclass(frozen=True)
class Evidence:
    """What shows a mismatch: inputs with their right outputs, and the tolerance that is missed."""

    data: DataSet
    tolerance: Tolerance


@dataclass(frozen=True)
class Validation:
    """`against` names the test data or the oracle. `outputs` are from the data set that failed, or else the last."""

    status: Status
    outcome: Outcome = Outcome.OK
    against: str = ""
    outputs: tuple[OutputCheck, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    latency: Latency | None = None
    blame: Blame | None = None
    evidence: Evidence | None = field(default=None, repr=False)

    def summarise(self) -> ValidationSummary:
        outputs = tuple(
            OutputError(
                name=check.name,
                kind=check.kind,
                message=check.message,
                error=_finite(check.error),
                largest=_finite(check.largest),
                cosine=_finite(check.cosine),
            )
            for check in self.outputs
        )
        return ValidationSummary(
            status=self.status, against=self.against, outputs=outputs, latency=self.latency, blame=self.blame
        )


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def validate(
    subject: Subject,
    library: Path,
    *,
    data: Path | DataSet | None = None,
    tolerance: Tolerance | None = None,
    timed: bool = True,
) -> Validation:
    """Runs the library in this process. `data` may be a case folder. `blame.with_blame` finds a mismatch's cause."""
    announce(Stage("validate"))
    try:
        given = [data] if isinstance(data, DataSet) else []
        data_sets = read_data_sets(data, Interface.of(subject.module)) if isinstance(data, Path) else given
        if data and not data_sets:
            raise DataError("there is no test_data_set_0 and no run_module_io_flags.txt")
    except DataError as error:
        found = Diagnostic("bad-test-data", str(error), Location(subject.location.file), "validate")
        return Validation("not-run", Outcome.INVALID, diagnostics=(found,))
    try:
        data_sets = data_sets or [_seeded_data(subject)]
        run, is_native = open_library(library, subject.flags)
        validations = []
        for data_set in data_sets:
            validations.append(_Check(subject, run, data_set, tolerance).decide())
            if validations[-1].status == "mismatch":
                return validations[-1]
    except (CannotRunError, DataError) as error:
        return _undecided("not-run", "not-validated", f"the library was not run: {error}", subject)
    validation = next((other for other in validations if other.status != "matched"), validations[-1])
    if timed and is_native and validation.status == "matched":
        inputs = as_compiled(data_sets[0].inputs, subject.flags)
        seconds = _LATENCY_SECONDS if subject.flags.validate_ else _BRIEF_LATENCY_SECONDS
        return replace(validation, latency=measure_latency(partial(run, inputs), seconds=seconds))
    return validation


def _seeded_data(subject: Subject) -> DataSet:
    if not subject.is_onnx_level:
        raise DataError("there is no test data, and no oracle for IR below the ONNX level")
    flags = subject.flags
    return DataSet(
        f"seed {flags.validate_seed}", seeded_inputs(subject.module, flags.input_shape, flags.validate_seed), None
    )


def _undecided(status: Status, code: str, message: str, subject: Subject, *notes: str) -> Validation:
    findings = Findings("validate")
    findings.warn(Diagnostic(code, message, subject.location, notes=tuple(map(Note, notes))))
    return Validation(status, diagnostics=tuple(findings.diagnostics))


class _Check:
    """One run of the library, held against what is right."""

    def __init__(self, subject: Subject, run: Runner, data: DataSet, stated: Tolerance | None) -> None:
        self._subject, self._data = subject, data
        self._names = Interface.of(subject.module).output_names
        self._tolerance = choose_tolerance(subject.module, subject.flags, stated, is_recorded=data.outputs is not None)
        if stated is None and subject.flags.validate_atol is None and subject.flags.validate_rtol is None:
            thresholds = {f"{dtype}_threshold": threshold for dtype, threshold in data.thresholds.items()}
            self._tolerance = self._tolerance.model_copy(update=thresholds)
        self._ours: list[Datum] | RunError
        try:
            self._ours = run(as_compiled(data.inputs, subject.flags))
        except RunError as error:
            self._ours = error

    def decide(self) -> Validation:
        if self._data.outputs is not None:
            return self._against(self._data.name, self._data.outputs)
        if any(operation.name.startswith(_RANDOM_OPERATORS) for operation in self._subject.module.walk()):
            message = "the model draws random numbers, so no oracle gives the same outputs"
            return _undecided("inconclusive", "not-validated", message, self._subject)
        return self._consult_oracles()

    def _consult_oracles(self) -> Validation:
        """To agree with one oracle is enough. The compiler is blamed only if they do not contradict each other."""
        answers: dict[str, list[Datum]] = {}
        refusals: list[str] = []
        model, verdicts = self._subject.as_onnx(), []
        for oracle in installed_oracles():
            try:
                answers[oracle.name] = oracle.consult(model, self._data.inputs)
            except OracleError as error:
                refusals.append(str(error))
                continue
            verdicts.append(self._against(f"{oracle.name} on {self._data.name}", answers[oracle.name]))
            if verdicts[-1].status == "matched":
                break
        if not verdicts:
            ours = [f"the library fails too: {self._ours}"] if isinstance(self._ours, RunError) else []
            message = f"no oracle can run the model on {self._data.name}; give it test data or input shapes"
            return _undecided("not-run", "not-validated", message, self._subject, *refusals, *ours)
        disagreements = self._disagreements(answers)
        if not disagreements:
            return verdicts[-1] if verdicts[-1].status == "matched" else _with_notes(verdicts[0], refusals)
        agrees = verdicts[-1].status == "matched"
        message = f"{' and '.join(answers)} disagree; the library agrees with {'the latter' if agrees else 'neither'}"
        warned = _undecided("inconclusive", "oracles-disagree", message, self._subject, *disagreements)
        if agrees:
            return replace(verdicts[-1], diagnostics=warned.diagnostics)
        return replace(warned, against=verdicts[0].against, outputs=verdicts[0].outputs)

    def _disagreements(self, answers: dict[str, list[Datum]]) -> list[str]:
        first, *others = answers.values()
        checks = (check for other in others for check in compare_outputs(self._names, other, first, self._tolerance))
        return [f"output '{check.name}': {check.message}" for check in checks if check.kind]

    def _against(self, source: str, expected: list[Datum]) -> Validation:
        evidence = Evidence(replace(self._data, outputs=expected), self._tolerance)
        if isinstance(self._ours, RunError):
            message = f"the library fails on {self._data.name}: {self._ours}"
            found = Diagnostic(MISMATCH_CODES["error"], message, self._subject.location, "validate")
            return Validation("mismatch", Outcome.MISMATCH, source, (), (found,), evidence=evidence)
        checks = compare_outputs(self._names, self._ours, as_compiled(expected, self._subject.flags), self._tolerance)
        diagnostics = tuple(
            Diagnostic(
                MISMATCH_CODES[check.kind],
                f"output '{check.name}' differs from {source}: {check.message}",
                self._locate_output(position),
                "validate",
            )
            for position, check in enumerate(checks)
            if check.kind
        )
        if not any(check.is_telling for check in checks):
            return _undecided("inconclusive", "not-validated", f"{source} ignores every output", self._subject)
        if not diagnostics:
            return Validation("matched", Outcome.OK, source, tuple(checks))
        return Validation("mismatch", Outcome.MISMATCH, source, tuple(checks), diagnostics, evidence=evidence)

    def _locate_output(self, position: int) -> Location:
        outputs = entry_function(self._subject.module).body.terminator.operands
        producer = outputs[position].producer if position < len(outputs) else None
        return producer.location if producer else self._subject.location


def _with_notes(validation: Validation, notes: list[str]) -> Validation:
    first, *rest = validation.diagnostics
    return replace(validation, diagnostics=(replace(first, notes=(*first.notes, *map(Note, notes))), *rest))
