"""All that `--validate` does: validation with what a case folder states, and then blame."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tensorkiln.diagnostics import Outcome
from tensorkiln.triage.blame import with_blame
from tensorkiln.triage.datasets import has_data
from tensorkiln.triage.settings import SettingsError, read_case_settings
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.validation import Validation, validate


def validate_case(subject: Subject, library: Path, folder: Path | None, *, blame: bool = True) -> Validation:
    """Validates with the data and the tolerance that the case folder has, and blames a mismatch."""
    try:
        tolerance = read_case_settings(folder).comparison
    except SettingsError as error:
        return Validation("not-run", Outcome.INVALID, diagnostics=(error.diagnostic,))
    data = folder if folder and has_data(folder) else None
    validation = validate(subject, library, data=data, tolerance=tolerance)
    if blame and validation.evidence:
        validation = with_blame(subject, validation)
    return replace(validation, evidence=None)
