"""Results as JUnit XML, which every CI system shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

import junitparser

from tensorkiln.diagnostics import Outcome
from tensorkiln.diagnostics.rendering import printable, render_text
from tensorkiln.triage.results.verdicts import CaseResult, Verdict


def render_junit(results: Collection[CaseResult], suite_name: str = "tensorkiln") -> bytes:
    """An expected failure is skipped, as pytest has it, and so is an allowed unchecked case. A crash is an error."""
    suite = junitparser.TestSuite(_xml_text(suite_name))
    suite.add_testcases([_test_case(result, suite_name) for result in results])
    for verdict, count in Counter(result.verdict for result in results).items():
        suite.add_property(verdict.value, str(count))
    report = junitparser.JUnitXml()
    report.add_testsuite(suite)
    report.update_statistics()
    return bytes(report.tostring())


def _test_case(result: CaseResult, suite_name: str) -> junitparser.TestCase:
    case = junitparser.TestCase(_xml_text(result.title), _xml_text(suite_name), round(result.seconds, 3))
    details = _xml_text(render_text(result.diagnostics))
    if result.verdict is Verdict.EXPECTED_FAILURE and result.expected:
        case.result = [junitparser.Skipped(_xml_text(f"expected failure: {result.expected.reason}"))]
    elif result.verdict is Verdict.ALLOWED_UNCHECKED:
        case.result = [junitparser.Skipped(_xml_text(f"unchecked: {result.summary}"))]
    elif result.verdict is Verdict.COMPILED:
        case.system_out, case.system_err = "compiled only: nothing was run or checked", details
    elif not result.verdict.is_good:
        kind = junitparser.Error if result.outcome is Outcome.CRASH else junitparser.Failure
        failure = kind(_xml_text(result.summary), _xml_text(result.fingerprint or result.verdict.value))
        failure.text = details
        case.result = [failure]
    elif details:
        case.system_err = details
    return case


def _xml_text(text: str) -> str:
    """XML cannot hold control characters or these two, even escaped."""
    return re.sub("[\ufffe\uffff]", "?", printable(text))
