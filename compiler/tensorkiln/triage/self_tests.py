"""Reads a case folder for a bundle's self-test, which then judges as `--validate` would."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.driver.splits import Split
from tensorkiln.shipping import SelfTest
from tensorkiln.triage.cases import Case
from tensorkiln.triage.cases.names import speaks_of_data
from tensorkiln.triage.cases.reading import read_data_sets
from tensorkiln.triage.execution import as_compiled
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.tolerances import choose_tolerance
from tensorkiln.triage.values import DataError


def read_self_test(split: Split, case: Case) -> SelfTest | None:
    """None unless the case has expected outputs."""
    if not case.data_files:
        return None
    subject = Subject.of_split(split)
    try:
        stated = case.settings.comparison
        data_sets = [
            (as_compiled(data.inputs, subject.flags), as_compiled(data.outputs, subject.flags))
            for data in read_data_sets(case, subject.module)
            if data.outputs is not None
        ]
    except DataError as error:
        if not split.flags.validate_ and not any(speaks_of_data(str(name)) for name in case.data_files):
            return None  # Such as an image to try the library on. A bundle without a self-test claims nothing.
        raise InvalidError("bad-test-data", str(error), help=error.help) from error
    tolerance = choose_tolerance(subject.module, subject.flags, stated, is_recorded=True)
    return SelfTest(data_sets, tolerance) if data_sets else None
