from pathlib import Path

import pytest

from tensorkiln.diagnostics import Outcome
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.flags import Flags
from tensorkiln.testing.mlir_tests import run_mlir_test

COMPILER_TESTS = Path(__file__).parents[1]
WRONG = "func.func @f(%x: f32) -> i32 {\nBEFORE\n  return %x : f32 HERE\nAFTER\n}"
FINE = "func.func @f(%x: f32) -> f32 {\n  %y = arith.negf %x : f32\n  return %y : f32\n}\n"


@pytest.mark.parametrize("path", sorted(COMPILER_TESTS.rglob("*.mlir")), ids=lambda path: path.name)
def test_our_own_mlir_test_passes(path):
    for result in run_mlir_test(path, Flags()):
        assert result.outcome is Outcome.OK, render_text(result.diagnostics, path.read_text())


def run(text, folder):
    (path := folder / "t.mlir").write_text(text)
    (result,) = run_mlir_test(path, Flags())
    return result.outcome, [(found.location.line, found.code) for found in result.diagnostics]


def annotated(before="", here="", after=""):
    return WRONG.replace("BEFORE", before).replace("HERE", here).replace("AFTER", after)


@pytest.mark.parametrize(
    "text",
    [
        annotated(before="// expected-error @+1 {{but got (f32)}}"),
        annotated(before="// expected-error@below {{must be (i32)}}"),
        annotated(here="// expected-error {{'func.return' op}}"),
        annotated(after="// expected-error @above {{(i32)}}"),
        annotated(after="// expected-error-re @-1 {{must be ({{i[0-9]+}})}}"),
        "// expected-note @below {{existing}}\nfunc private @f()\nfunc private @f() // expected-error {{redefinition}}",
        "// RUN: not tensorkiln opt %s 2>&1 | FileCheck %s\n// CHECK: error[type-mismatch]\n" + annotated(),
        "// CHECK-LABEL: func.func @f(\n// CHECK-NEXT: %[[Y:.*]] = arith.negf\n// CHECK-NEXT: return %[[Y]]\n" + FINE,
        "// RUN: mlir-opt %s | FileCheck %s --check-prefix OURS\n// OURS: negf\n// CHECK: absent\n" + FINE,
        "// RUN: iree-compile %s --print-ir-after=llvm | FileCheck %s\n// CHECK: fneg float\n" + FINE,
    ],
)
def test_expectations_that_hold_pass(text, tmp_path):
    assert run(text, tmp_path) == (Outcome.OK, [])


@pytest.mark.parametrize(
    ("text", "failures"),
    [
        (annotated(here="// expected-error {{other}}"), [(3, "unexpected-diagnostic"), (3, "missing-diagnostic")]),
        (annotated(before="// expected-error {{(i32)}}"), [(3, "unexpected-diagnostic"), (2, "missing-diagnostic")]),
        (annotated(here="// expected-warning {{(i32)}}"), [(3, "unexpected-diagnostic"), (3, "missing-diagnostic")]),
        ("// expected-error @+1 {{anything}}\n" + FINE, [(1, "missing-diagnostic")]),
        ("// expected-error-re {{{{(}}}}\n" + FINE, [(1, "bad-annotation")]),
        ("// CHECK: negf\n// CHECK: addf\n" + FINE, [(2, "check-failed")]),
        ("// CHECK-NOT: negf\n" + FINE, [(1, "check-failed")]),
        ("// RUN: not iree-compile %s\n" + FINE, [(1, "missing-diagnostic")]),
    ],
)
def test_expectations_that_do_not_hold_fail_at_their_lines(text, failures, tmp_path):
    assert run(text, tmp_path) == (Outcome.MISMATCH, failures)


def test_a_file_that_expects_nothing_must_compile(tmp_path):
    assert run(FINE, tmp_path) == (Outcome.OK, [])
    assert run(FINE.replace("f32", "f80"), tmp_path)[0] is Outcome.UNSUPPORTED


def test_a_pass_that_we_lack_gets_a_warning(tmp_path):
    assert run("// RUN: mlir-opt %s --canonicalize\n" + FINE, tmp_path) == (Outcome.OK, [(1, "ignored-flag")])
