import os

import pytest
from tests.conformance.suite import conformance_cases, expected_failures

from tensorkiln.flags import Flags
from tensorkiln.testing.running import run_cases


@pytest.fixture(scope="module")
def cases():
    return conformance_cases()


def test_every_case_passes_or_fails_as_listed(cases):
    finished = run_cases(cases, Flags(), jobs=os.cpu_count(), expected_failures=expected_failures(), blame=False)
    results = [result for _, results in finished for result in results]

    wrong = [f"{r.name} {r.verdict} [{r.fingerprint}] {r.summary}" for r in results if not r.verdict.is_good]
    assert not wrong, "\n".join(sorted(wrong))
    assert len(results) == len(cases) > 2000


def test_every_listed_failure_names_a_case(cases):
    single = (entry.model_copy(update={"cases": [name]}) for entry in expected_failures() for name in entry.cases)
    assert [entry.cases for entry in single if not any(entry.names(case.name, "") for case in cases)] == []
