"""Compiles a test's model through the public API, and checks what it computes."""

import tempfile
from pathlib import Path

import pytest

import tensorkiln
from tensorkiln.accuracy.comparison import Tolerance, compare_outputs
from tensorkiln.diagnostics import Outcome
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags import Flags
from tensorkiln.triage.validation.oracles import ONNX_RUNTIME, REFERENCE

__all__ = ["ONNX_RUNTIME", "REFERENCE"]


def build(model, *flags, threads=2):
    """The model, compiled and loaded."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            tensorkiln.compile(model, Path(folder, "model.so"), flags=list(flags))
        except tensorkiln.CompileError as error:
            pytest.fail(f"{error.outcome}:\n{render_text(error.diagnostics)}", pytrace=False)
        return tensorkiln.load(Path(folder, "model.so"), threads=threads)


def rejection_of(model, *flags):
    """The `CompileError` of a model that must be refused, and not by a crash."""
    with tempfile.TemporaryDirectory() as folder, pytest.raises(tensorkiln.CompileError) as raised:
        tensorkiln.compile(model, Path(folder, "model.so"), flags=list(flags))
    assert raised.value.outcome is not Outcome.CRASH, render_text(raised.value.diagnostics)
    return raised.value


def warnings_of(model):
    """The diagnostics of a model that must compile."""
    with tempfile.TemporaryDirectory() as folder:
        report = compile_model(model, Path(folder, "model.so"), Flags())
    assert report.outcome is Outcome.OK, render_text(report.diagnostics)
    return report.diagnostics


def assert_outputs(actual, expected, *, names=None, **tolerance):
    """Equal types and shapes, exact integers, and floats within `rtol` (1e-3), `atol` (1e-5) and `of_largest` (0)."""
    names = names or [str(position) for position in range(len(expected))]
    checks = compare_outputs(names, actual, expected, Tolerance(**tolerance))
    wrong = [f"output {check.name}: {check.message}" for check in checks if check.kind]
    assert not wrong, "\n".join(wrong)


def assert_matches_oracle(model, *input_lists, flags=(), oracle=ONNX_RUNTIME, **tolerance):
    """Compiles once, and compares on each list of inputs."""
    assert input_lists, "give at least one list of inputs"
    compiled = build(model, *flags)
    for inputs in input_lists:
        assert_outputs(compiled.run(inputs), oracle.run(model, inputs), names=compiled.output_names, **tolerance)
