"""Reads a case folder for a bundle's self-test, which then judges as `--validate` would."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.diagnostics import InvalidError
from tensorkiln.driver.splits import Split
from tensorkiln.shipping import SelfTest
from tensorkiln.triage.datasets import Interface, has_data, read_data_sets
from tensorkiln.triage.execution import as_compiled
from tensorkiln.triage.settings import SettingsError, read_case_settings
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.tolerances import choose_tolerance
from tensorkiln.triage.values import DataError


def read_self_test(split: Split, folder: Path | None) -> SelfTest | None:
    """None unless the folder has expected outputs."""
    if folder is None or not has_data(folder):
        return None
    subject = Subject.of_split(split)
    try:
        stated = read_case_settings(folder).comparison
        data_sets = [
            (as_compiled(data.inputs, subject.flags), as_compiled(data.outputs, subject.flags))
            for data in read_data_sets(folder, Interface.of(subject.module))
            if data.outputs is not None
        ]
    except (DataError, SettingsError) as error:
        raise InvalidError("bad-test-data", str(error)) from error
    tolerance = choose_tolerance(subject.module, subject.flags, stated, is_recorded=True)
    return SelfTest(data_sets, tolerance) if data_sets else None
