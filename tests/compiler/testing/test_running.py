import os
import shutil
import signal
import time

import junitparser
import pytest
from tests.support import faults
from tests.support.cases import X, write_case

from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import UsageError
from tensorkiln.testing.running import run_cases
from tensorkiln.triage.cases import find_cases
from tensorkiln.triage.cases.settings import ListedFailure
from tensorkiln.triage.reports.junit import render_junit
from tensorkiln.triage.results.verdicts import Verdict

ABSOLUTE = "(float[N] x) => (float[N] y) { y = Abs(x) }"
EXPECTS = '[expected_failure]\nfingerprint = "{}"\nreason = "known"'


def run(folder, **options):
    ended = run_cases(find_cases([folder]), Flags(), jobs=2, **options)
    return {result.name: result for _, results in ended for result in results}


def test_cases_are_found_in_folders_and_archives_under_the_same_names(tmp_path):
    write_case(tmp_path / "suite/a/deep")
    write_case(tmp_path / "suite/.hidden")
    (tmp_path / "suite/check.MLIR").write_text("")
    (tmp_path / "suite/loop").symlink_to(tmp_path / "suite")
    assert [case.name for case in find_cases([tmp_path / "suite"])] == ["a/deep", "check.MLIR"]
    (tmp_path / "suite/loop").unlink()
    cases = find_cases([tmp_path / shutil.make_archive(str(tmp_path / "packed"), "xztar", tmp_path / "suite")])
    assert [(case.name, case.model.is_file()) for case in cases] == [("a/deep", True), ("check.MLIR", True)]


def test_cases_of_one_name_under_two_paths_stay_apart(tmp_path):
    paths = [write_case(tmp_path / side / "suite/case").parent for side in ("left", "right")]
    assert len({case.name for case in find_cases(paths)}) == 2


def test_a_path_with_no_cases_is_a_mistake(tmp_path):
    with pytest.raises(UsageError, match="no case"):
        find_cases([tmp_path])


def test_a_signal_a_hang_or_bad_files_fail_only_their_own_case(tmp_path):
    write_case(tmp_path / "fine")
    write_case(tmp_path / "signal", ABSOLUTE)
    write_case(tmp_path / "hang", "(float[N] x) => (y) { y = Sign(x) }", settings="timeout = 0.5")
    write_case(tmp_path / "bad settings", settings="[comparison]\nrtoll = 1")
    (write_case(tmp_path / "bad data") / "test_data_set_0/input_0.pb").write_bytes(b"\xff")
    (write_case(tmp_path / "no model") / "model.onnx").unlink()
    with (
        faults.in_operator("Abs", lambda _: os.kill(os.getpid(), signal.SIGUSR1)),
        faults.in_operator("Sign", lambda _: time.sleep(60)),
    ):
        results = run(tmp_path)
    assert {name: result.fingerprint for name, result in results.items()} == {
        "fine": None,
        "signal": "crash:lower:SIGUSR1",
        "hang": "limit:time-limit",
        "bad settings": "invalid:bad-case-settings",
        "bad data": "invalid:bad-test-data",
        "no model": "invalid:unreadable-file",
    }
    assert results["bad settings"].summary == "case.toml: comparison.rtoll: there is no such key"


def test_case_settings_give_flags_shapes_and_a_tolerance(tmp_path):
    write_case(tmp_path / "loose", outputs=[-X * 1.05], settings="\ufeff[comparison]\r\nrtol = 0.1\r\n")
    write_case(tmp_path / "fixed", settings='flags = "-O0"\n[input_shapes]\nx = [4]')
    results = run(tmp_path, blame=False)
    assert results["loose"].verdict is Verdict.PASSED
    assert results["fixed"].diagnostics[0].code == "run-failed"


def test_expected_failures_are_strict_and_tied_to_the_fingerprint(tmp_path):
    write_case(tmp_path / "known", ABSOLUTE, settings=EXPECTS.format("mismatch:Abs:value"))
    write_case(tmp_path / "other", ABSOLUTE, outputs=[X[:2]], settings=EXPECTS.format("mismatch:Abs:value"))
    write_case(tmp_path / "fixed", settings=EXPECTS.format("mismatch"))
    write_case(tmp_path / "group/listed <\x01>", ABSOLUTE)
    write_case(tmp_path / "new", ABSOLUTE)
    results = run(tmp_path, expected_failures=[ListedFailure(cases=["listed*"], fingerprint="mismatch", reason="r")])
    assert {name: result.verdict for name, result in results.items()} == {
        "known": Verdict.EXPECTED_FAILURE,
        "other": Verdict.FAILED_DIFFERENTLY,
        "fixed": Verdict.UNEXPECTED_PASS,
        "group/listed <\x01>": Verdict.EXPECTED_FAILURE,
        "new": Verdict.FAILED,
    }
    (suite,) = junitparser.JUnitXml.fromstring(render_junit(results.values()))
    assert (suite.tests, suite.failures, suite.skipped) == (5, 3, 2)
    assert "remove its expected failure" in next(case for case in suite if case.name == "fixed").result[0].message
