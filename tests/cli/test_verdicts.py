"""Only what was checked has passed."""

import json
import subprocess

import junitparser
import pytest
from tests.support.cases import NEGATE, X, write_case
from tests.support.command_line import tensorkiln  # noqa: F401
from tests.support.layouts import FLAGS, A, Z, layouts, model, npy, write_files

FOREIGN = 'flags = "--target-triple=aarch64-apple-darwin"'
REPORTS = ("--json=r.json", "--junit=r.xml", "--sarif=r.sarif", "--markdown=r.md")
IDENTITY = "func.func @main(%x: i32) -> i32 { return %x : i32 }"


def verdicts(folder):
    return {item["name"]: item["verdict"] for item in json.loads((folder / "r.json").read_text())["items"]}


@pytest.mark.parametrize("is_allowed", [False, True])
def test_an_unchecked_case_shows_in_every_summary(tensorkiln, tmp_path, is_allowed):  # noqa: F811
    write_case(tmp_path / "suite/checked")
    write_case(tmp_path / "suite/bare", inputs=())
    write_case(tmp_path / "suite/foreign", settings=FOREIGN)
    ended = tensorkiln("test", "suite", *REPORTS, *["--allow-unchecked"] * is_allowed)
    verdict = "unchecked-as-allowed" if is_allowed else "unchecked"
    assert (ended.status, verdicts(tmp_path)) == (
        0 if is_allowed else 1,
        {"checked": "passed", "bare": "compiled-only", "foreign": verdict},
    )
    for text in (ended.output, (tmp_path / "r.md").read_text()):
        assert all(
            each in text for each in ("1 passed", "1 compiled only", f"1 {verdict.replace('-', ' ')}", "foreign")
        )
    (suite,) = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert (suite.failures, suite.skipped) == ((0, 1) if is_allowed else (1, 0))
    assert {each.name: each.value for each in suite.properties()} == {"passed": "1", "compiled-only": "1", verdict: "1"}
    (finding,) = json.loads((tmp_path / "r.sarif").read_text())["runs"][0]["results"]
    assert (finding["ruleId"], finding["level"]) == (verdict, "warning" if is_allowed else "error")


def test_an_expected_failure_neither_covers_nor_is_mended_by_a_case_that_was_not_run(tensorkiln, tmp_path):  # noqa: F811
    for fingerprint in ("mismatch", "unchecked"):
        expects = f'{FOREIGN}\n[expected_failure]\nfingerprint = "{fingerprint}"\nreason = "known"'
        write_case(tmp_path / "suite" / fingerprint, settings=expects)
    tensorkiln("test", "suite", "--json=r.json")
    assert verdicts(tmp_path) == {"mismatch": "unchecked", "unchecked": "unchecked-as-allowed"}


def test_a_bisection_skips_a_commit_that_could_not_be_checked(tensorkiln, tmp_path):  # noqa: F811
    assert tensorkiln("test", write_case(tmp_path / "case", settings=FOREIGN), "--bisect").status == 125


def test_an_inconclusive_validation_fails_unless_it_is_allowed(tensorkiln, tmp_path):  # noqa: F811
    write_case(tmp_path / "case", "(float[2] x) => (y) { y = RandomNormalLike(x) }", inputs=())
    ended = tensorkiln("compile", "case", "--validate")
    assert (ended.status, "--allow-unchecked" in ended.errors, (tmp_path / "case.so").exists()) == (1, True, True)
    assert tensorkiln("compile", "case", "--validate", "--allow-unchecked").status == 0


def test_a_mlir_test_that_asks_for_validation_gets_it(tensorkiln, tmp_path):  # noqa: F811
    files = {
        "plain.mlir": IDENTITY,
        "checks.mlir": f"// CHECK: return\n{IDENTITY}",
        "asks.mlir": f"// RUN: tensorkiln compile %s --validate\n{IDENTITY}",
    }
    assert tensorkiln("test", write_files(tmp_path / "suite", files), "--json=r.json").status == 1
    assert verdicts(tmp_path) == {"plain.mlir": "compiled-only", "checks.mlir": "passed", "asks.mlir": "unchecked"}


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("--expected_output=3xf32=-1.0005", "passed"),
        ("--expected_output=3xf32=-1.0005\n--expected_f32_threshold=1e-6", "failed"),
        ("--expected_output=3xf32=-1.05\n--expected_f32_threshold=0.1f", "passed"),
        ("--expected_output=3xf32=-1.05\n--expected_f16_threshold=0.1f", "failed"),
        ("--expected_output=(ignored)", "unchecked"),
    ],
)
def test_a_flag_file_says_what_is_close_enough(tensorkiln, tmp_path, lines, verdict):  # noqa: F811
    write_files(tmp_path / "case", {"model.onnx": model(NEGATE), FLAGS: f"--input=3xf32=1\n{lines}"})
    tensorkiln("test", "case", "--json=r.json", "--no-blame")
    assert verdicts(tmp_path) == {"case": verdict}


def test_the_flags_of_a_case_count_without_validation_and_yield_to_the_command(tensorkiln, tmp_path):  # noqa: F811
    write_case(tmp_path / "case", outputs=[X], settings='flags = "--validate"')
    assert tensorkiln("compile", "case/model.onnx").status == 1
    assert tensorkiln("compile", "case/model.onnx", "--no-validate").status == 0


@pytest.mark.parametrize(("z", "status"), [(Z, 0), (Z + 1, 1)])
def test_a_bundle_tests_itself_on_data_in_any_layout(tensorkiln, tmp_path, z, status):  # noqa: F811
    write_files(tmp_path / "case", layouts(z)["npz by name"])
    assert tensorkiln("compile", "case", "--bundle", "bundle").status == 0
    assert subprocess.run([tmp_path / "bundle/selftest"], capture_output=True).returncode == status


def test_an_array_that_is_no_test_data_does_not_stop_a_bundle(tensorkiln, tmp_path):  # noqa: F811
    write_files(tmp_path, {"net.onnx": model(), "cat.npy": npy(A)})
    assert tensorkiln("compile", "net.onnx", "--bundle", "bundle").status == 0
    assert not (tmp_path / "bundle/selftest").exists()
    assert "'cat.npy' looks like test data" in tensorkiln("compile", "net.onnx", "--validate").errors


@pytest.mark.parametrize("name", ["model.mlir", "identity.mlir"])
@pytest.mark.parametrize(
    ("expected", "phrase"), [("i32=3", ""), ("i32=4", "3, but 4 is expected"), ("@%S/y.npy", "cannot read '%S/y.npy'")]
)
def test_the_outputs_that_a_run_line_expects_are_checked(tensorkiln, tmp_path, name, expected, phrase):  # noqa: F811
    run = f"iree-run-module --module=%t --function=main \\\n// RUN: --input='i32=3' --expected_output={expected}"
    write_files(tmp_path / "case", {name: f"// RUN: iree-compile %s -o %t\n// RUN: {run}\n{IDENTITY}"})
    tested, compiled = tensorkiln("test", "case"), tensorkiln("compile", f"case/{name}", "--validate")
    assert (tested.status, compiled.status) == (bool(phrase), bool(phrase))
    assert (phrase or "1 passed") in tested.output
    assert (phrase or "matched") in compiled.errors
