import json
import subprocess
import sys

SPLITS = """\
// RUN: mlir-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics --cse | FileCheck %s
// CHECK: "demo.first"
"demo.first"() : () -> ()
// -----
// expected-error @+1 {{negative}}
"demo.second"() {operandSegmentSizes = array<i32: 1, -1>} : () -> ()
"""


def opt(*arguments, text=None):
    command = [sys.executable, "-m", "tensorkiln_cli", "opt", *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def test_the_run_line_supplies_the_switches_and_explicit_ones_override_it(tmp_path):
    (path := tmp_path / "t.mlir").write_text(SPLITS)
    done = opt(path)
    assert (done.returncode, done.stdout) == (0, 'module {\n  "demo.first"() : () -> ()\n}\n')
    assert "no pass 'cse'" in done.stderr
    done = opt(path, "--no-verify-diagnostics", "--diagnostics-format=json")
    errors = [(x["code"], x["location"]["line"]) for x in json.loads(done.stdout) if x["severity"] == "error"]
    assert (done.returncode, errors) == (1, [("segment-sizes", 6)])


def test_a_check_that_fails_is_shown_at_its_line(tmp_path):
    (path := tmp_path / "t.mlir").write_text(SPLITS.replace('CHECK: "demo.first"', "CHECK: absent"))
    done = opt(path)
    assert (done.returncode, "t.mlir:2:1: error[check-failed]" in done.stderr) == (1, True)


def test_passes_run_on_standard_input(tmp_path):
    text = "func.func @f(%x: f32) -> f32 { return %x : f32 }"
    done = opt(
        "-", "--passes=legalise", "-split-input-file", "--mlir-print-op-generic", "-o", tmp_path / "o", text=text
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert 'sym_name = "tk_main"' in (tmp_path / "o").read_text()
