"""All that `--validate` does: validation with a case's data and tolerance, its outcome, and then blame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tensorkiln.accuracy.budgets import Budget, choose_budget
from tensorkiln.data.datasets import DataSet
from tensorkiln.data.values import DataError
from tensorkiln.diagnostics import Diagnostic, Location, Note, Outcome, Severity
from tensorkiln.driver.children import Stage, announce
from tensorkiln.runtime.library_files import read_signature
from tensorkiln.runtime.signature import cpu_names
from tensorkiln.targets.cpus import names_several
from tensorkiln.triage.blame.culprits import with_blame
from tensorkiln.triage.cases import Case
from tensorkiln.triage.cases.reading import read_data_sets, read_stated_runs
from tensorkiln.triage.validation.budgeting import held_to, samples_set_aside
from tensorkiln.triage.validation.checking import Validation, validate
from tensorkiln.triage.validation.subjects import Subject


def validate_case(subject: Subject, library: Path, case: Case | None, *, blame: bool = True) -> Validation:
    """What decides nothing is `unchecked`, unless the flags allow it."""
    validation = check_case(subject, library, case)
    if blame and validation.evidence:
        flags = subject.flags.model_copy(update={"target_cpu": validation.cpu or subject.flags.target_cpu})
        validation = with_blame(replace(subject, flags=flags), validation)
    if validation.outcome is Outcome.OK and validation.status != "matched" and not subject.flags.allow_unchecked:
        errors = tuple(
            replace(found, severity=Severity.ERROR, help=found.help or "to accept that, give --allow-unchecked")
            for found in validation.diagnostics
        )
        validation = replace(validation, outcome=Outcome.UNCHECKED, diagnostics=errors)
    return replace(validation, evidence=None)


def check_case(subject: Subject, library: Path, case: Case | None, *, timed: bool = True) -> Validation:
    """The code for each of the library's CPUs in turn. That which cannot run here gets a warning, if any other can."""
    cpus = cpu_names(read_signature(library)) if names_several(subject.flags.target_cpu) else []
    if len(cpus) < 2:
        return _check_data_sets(subject, library, case, timed=timed)
    ran: list[Validation] = []
    idle: dict[str, Validation] = {}
    for cpu in cpus:
        validation = _check_data_sets(replace(subject, cpu=cpu), library, case, timed=timed and not ran)
        if validation.status == "mismatch":
            note = Note(f"this is the library's code for {cpu}")
            named = tuple(replace(found, notes=(*found.notes, note)) for found in validation.diagnostics)
            return replace(validation, diagnostics=named, cpu=cpu)
        if validation.status == "not-run":
            idle[cpu] = validation
        else:
            ran.append(validation)
    if not ran:
        return idle[cpus[-1]]
    telling = _most_telling(ran, lambda it: (it.status != "matched", it.furthest_off))
    if not idle:
        return telling
    checked = ", ".join(cpu for cpu in cpus if cpu not in idle)
    message = f"the library's code for {checked} was run, but this machine cannot run that for {', '.join(idle)}"
    remedy = "to check that too, validate on a machine with such a CPU"
    found = Diagnostic("cpu-not-validated", message, subject.location, "validate", Severity.WARNING, help=remedy)
    return replace(telling, diagnostics=(*telling.diagnostics, found))


def _check_data_sets(subject: Subject, library: Path, case: Case | None, *, timed: bool) -> Validation:
    """On each data set in turn, up to the first mismatch. Only the first is timed."""
    announce(Stage("validate"))
    try:
        data_sets = subject.read_data(partial(read_data_sets, case)) if case else []
        if subject.section:
            data_sets += subject.read_data(partial(read_stated_runs, subject.section, subject.location.file))
    except DataError as error:
        found = Diagnostic("bad-test-data", str(error), Location(subject.location.file), "validate", help=error.help)
        return Validation("not-run", Outcome.INVALID, diagnostics=(found,))
    tolerance = case.settings.comparison if case else None
    check, data_sets = partial(validate, subject, library, tolerance=tolerance), data_sets or samples_set_aside(subject)
    if budget := choose_budget(subject.precision, subject.flags, tolerance, data_sets):
        return _check_budget(budget, subject, partial(check, is_budgeted=True), data_sets, timed=timed)
    validations = [check(data=next(iter(data_sets), None), timed=timed)]
    for data in data_sets[1:]:
        if validations[-1].status != "mismatch":
            validations.append(check(data=data, timed=False))
    return _most_telling(
        validations, lambda it: (it.status == "mismatch", it.status != "matched", bool(it.diagnostics))
    )


def _most_telling(validations: Sequence[Validation], gravity: Callable[[Validation], tuple[float, ...]]) -> Validation:
    """Only the first was timed, so a match takes its latency."""
    telling = max(validations, key=gravity)
    return replace(telling, latency=validations[0].latency) if telling.status == "matched" else telling


def _check_budget(
    budget: Budget, subject: Subject, check: Callable[..., Validation], data_sets: Sequence[DataSet], *, timed: bool
) -> Validation:
    """A run that decides nothing leaves the whole undecided, unless the others miss the budget."""
    pooled: Validation | None = None
    undecided: list[Validation] = []
    runs: Sequence[DataSet | None] = data_sets or [None]
    for at, data in enumerate(runs):
        validation = check(data=data, timed=timed and at == 0)
        if validation.status == "mismatch":
            return validation
        if validation.status == "matched":
            pooled = pooled.pooled_with(validation) if pooled else validation
        else:
            undecided.append(replace(validation, evidence=None))
    if pooled is None:
        return undecided[0]
    others = len(runs) - len(undecided) - 1
    verdict = held_to(budget, replace(pooled, against=pooled.against + f" and {others:,} more" * bool(others)), subject)
    return undecided[0] if undecided and verdict.status == "matched" else verdict
