import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import junitparser
import numpy as np
import pytest
from tests.support import faults
from tests.support.cases import X, write_case
from tests.support.command_line import tensorkiln as tensorkiln

from tensorkiln_cli.commands import run as run_command

MIX = "(float[N] x, int64 k) => (float[N] y, int64 m) { y = Neg(x) m = Div(k, k) }"


@pytest.fixture(autouse=True)
def case(tmp_path):
    return write_case(tmp_path / "case")


def test_flags_may_stand_anywhere_in_any_spelling(tensorkiln):
    ended = tensorkiln(
        *("compile", "--input-shape", "x:3", "-iree-opt-level=O1", "case/model.onnx", "--iree-foo", "-o=out/m.so")
    )
    assert (ended.status, ended.output) == (0, "")
    assert "warning: --iree-foo" in ended.errors
    assert "takes [3]" in tensorkiln("run", "out/m.so", "--input=2xf32").errors


def test_a_pasted_command_supplies_flags_and_dumps_go_to_standard_error(tensorkiln):
    ended = tensorkiln("compile", "case/model.onnx", "iree-compile a.mlir --mlir-print-ir-after=lower -o a.vmfb")
    assert "// -----// IR Dump After lower //----- //" in ended.errors
    assert sorted(path.name for path in Path().iterdir()) == ["case", "model.so"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["compile", "case/model.onnx", "--ouput=x"], "did you mean --output?"),
        (["compile", "missing.onnx"], "does not exist"),
        (["compile", "case/model.onnx", "-o", "case/model.onnx"], "it is the model"),
        (["compile", "case/model.onnx", "-o", "case/model.onnx/m.so"], "case/model.onnx"),
        (["test", "case", "-k", "other"], "none of the 1 cases"),
        (["reduce", "case", "-o", "case"], "would overwrite"),
    ],
)
def test_wrong_usage_exits_2(tensorkiln, arguments, phrase):
    ended = tensorkiln(*arguments)
    assert ended.status == 2
    assert phrase in ended.errors


def test_diagnostics_come_as_text_json_or_sarif(tensorkiln):
    Path("m.onnxtxt").write_text("<ir_version: 8>\nmain (float[2] x => (y) {}")
    text, as_json, sarif = (
        tensorkiln("compile", "m.onnxtxt", f"--diagnostics-format={format}") for format in ("text", "json", "SARIF")
    )
    assert text.status == as_json.status == sarif.status == 1
    assert "    2 | main (float[2] x => (y) {}\n" in text.errors
    assert [found["code"] for found in json.loads(as_json.output)] == ["syntax"]
    assert json.loads(sarif.output)["runs"][0]["results"][0]["ruleId"] == "syntax"
    assert json.loads(tensorkiln("compile", "case", "-o", os.devnull, "--diagnostics-format=json").output) == []


def test_a_crash_exits_3_and_leaves_the_ir_before_it(tensorkiln):
    with faults.in_pass("prune", lambda *_: 1 / 0):
        ended = tensorkiln("compile", "case/model.onnx")
    assert ended.status == 3
    assert "tk.neg" in Path("model.before-prune.mlir").read_text()


def test_a_signal_is_a_diagnostic_too(tensorkiln):
    with faults.in_operator("Neg", lambda _: os.kill(os.getpid(), signal.SIGUSR1)):
        ended = tensorkiln("compile", "case/model.onnx")
    assert ended.status == 3
    assert "SIGUSR1 in 'lower'" in ended.errors


def test_a_fault_in_a_command_itself_shows_no_traceback(tensorkiln, monkeypatch, tmp_path):
    tensorkiln("compile", "case/model.onnx")
    monkeypatch.setattr(run_command, "_read_inputs", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ended = tensorkiln("run", "model.so")
    assert ended.status == 3
    assert "ZeroDivisionError" in Path(ended.errors.split()[-1]).read_text()


def test_validate_uses_the_models_own_data_and_blames_a_mismatch(tensorkiln):
    assert "matched against test_data_set_0" in tensorkiln("compile", "case/model.onnx", "--validate").errors
    with faults.in_kernels("tk.neg"):
        ended = tensorkiln("compile", "case/model.onnx", "--validate")
    assert ended.status == 1
    assert "node 'y' (Neg): error[wrong-output-value]" in ended.errors
    assert "its kernel" in ended.errors


def test_run_takes_inputs_in_order_or_by_name_and_prints_saves_checks_or_times(tensorkiln):
    tensorkiln("compile", write_case(Path("mix"), MIX, inputs=()), "-o", "m.so")
    np.save("x.npy", X)
    assert tensorkiln("run", "m.so", "--input=2xf32=1 2", "--input=5").output == "y: 2xf32=-1.0 -2.0\nm: si64=1\n"

    given = ("run", "m.so", "--input=k=i64=5", "--input=@x.npy")
    assert tensorkiln(*given, "--output=@y.npy").output == "m: si64=1\n"
    assert np.array_equal(np.load("y.npy"), -X)
    assert tensorkiln(*given, "--expected_output=@y.npy", "--expected_output=1").status == 0
    assert tensorkiln(*given, "--expected_output=@x.npy", "--expected_output=1").status == 1
    assert "median" in tensorkiln("run", "m.so", "--input=k=1", "--time", "--seconds=0").output

    missing, failed = tensorkiln("run", "m.so"), tensorkiln("run", "m.so", "--input=1xf32", "--input=0")
    assert (missing.status, failed.status) == (2, 1)
    assert "--input=x=?xf32=..." in missing.errors
    assert "node 'm'" in failed.errors


def test_test_exits_by_what_was_expected_and_writes_junit(tensorkiln):
    write_case(Path("wrong"), outputs=[X])
    Path("checks.mlir").write_text(
        "// RUN: mlir-opt %s --split-input-file --verify-diagnostics\n"
        "func.func @a() { return }\n// -----\nfunc.func @b() {\n  // expected-error @+1 {{%x}}\n  return %x : i32\n}\n"
    )
    ended = tensorkiln("test", ".", "-j1", "--junit", "reports/junit.xml")
    assert ended.status == 1
    assert "FAILED wrong  [mismatch:Neg:value]" in ended.output
    (suite,) = junitparser.JUnitXml.fromfile("reports/junit.xml")
    assert {case.name: case.is_passed for case in suite} == {
        "case": True,
        "checks.mlir#1": True,
        "checks.mlir#2": True,
        "wrong": False,
    }

    Path("known.toml").write_text('[[expected_failure]]\ncases = ["wrong"]\nfingerprint = "mismatch"\nreason = "r"')
    assert tensorkiln("test", "wrong", "case", "--expected-failures=known.toml").status == 0


def test_reduce_writes_a_case_whose_command_fails_as_the_model_did(tensorkiln):
    write_case(Path("big"), "(float[N] x) => (y) { a = Abs(x) b = Erf(a) y = Neg(b) }", inputs=())
    with faults.in_operator("Erf"):
        ended = tensorkiln("reduce", "big/model.onnx", "-o", "small", "-O1")
        assert "Reduced 3 nodes to 1 (Erf)" in ended.errors
        os.chdir("small")
        assert Path("command.txt").read_text() == "tensorkiln compile model.onnx -o model.so -O1 --validate\n"
        assert tensorkiln(*Path("command.txt").read_text().split()[1:]).status == 1
    assert tensorkiln("reduce", "../big", "-o", "again").status == 1


def test_help_and_running_a_model_import_no_compiler(tensorkiln):
    tensorkiln("compile", "case/model.onnx")
    for arguments in (["compile", "--help"], ["run", "model.so", "--input=1xf32"]):
        command = [sys.executable, "-X", "importtime", "-m", "tensorkiln_cli", *arguments]
        imported = {
            line.split()[-1]
            for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        }
        assert "typer" in imported
        assert not imported & {"onnx", "llvmlite", "rich", "fastapi", "httpx"}
