from dataclasses import replace

import numpy as np
import pytest
from tests.support import faults
from tests.support.cases import NEGATE, X
from tests.support.models import random_array, text_model
from tests.support.programs import require

import tensorkiln
from tensorkiln.diagnostics import Outcome
from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import format_flags, parse_flags
from tensorkiln.ir.types import F16, F32
from tensorkiln.triage import validation
from tensorkiln.triage.datasets import DataSet
from tensorkiln.triage.oracles import ONNX_RUNTIME, REFERENCE
from tensorkiln.triage.seeding import seeded_inputs
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.values import IGNORED

EMBEDDING = text_model(
    """(int64[batch, length] ids, int64[batch, length] attention_mask, float[batch, 1, 1] scale) => (y) {
        narrow = Cast <to = 6> (ids)
        rows = Gather(table, narrow)
        logarithm = Log(scale)
        y = Mul(rows, logarithm)
    }""",
    constants={"table": random_array(50, 4)},
)


@pytest.fixture
def validate(tmp_path):
    def compile_and_validate(model, flags="", **options):
        model, flags = text_model(model) if isinstance(model, str) else model, parse_flags(flags).flags
        tensorkiln.compile(model, tmp_path / "model.so", format_flags(flags))
        return validation.validate(Subject.read(model, flags), tmp_path / "model.so", **{"timed": False} | options)

    return compile_and_validate


def skewed(oracle, offset):
    return replace(oracle, evaluate=lambda model, inputs: [y + offset for y in oracle.evaluate(model, inputs)])


def test_seeded_inputs_suit_what_the_model_does_with_them():
    module = Subject.read(EMBEDDING, Flags()).module
    ids, mask, scale = seeded_inputs(module, {"ids": (3, None)}, seed=0)
    assert (ids.shape, scale.shape) == (mask.shape, (3, 1, 1))
    assert 0 <= ids.min() < 10 < 40 < ids.max() < 50
    assert (mask[0].all(), mask[-1, 0], mask[-1, -1]) == (True, 1, 0)
    assert scale.min() > 0
    assert np.array_equal(ids, seeded_inputs(module, {"ids": (3, None)}, seed=0)[0])
    assert not np.array_equal(ids, seeded_inputs(module, {"ids": (3, None)}, seed=1)[0])


def test_a_right_library_matches_an_oracle_and_is_timed(validate):
    result = validate(EMBEDDING, timed=True)
    assert (result.status, result.against, result.diagnostics) == ("matched", "ONNX Runtime on seed 0", ())
    assert result.outputs[0].error < 1e-5 < result.outputs[0].largest
    assert result.latency.runs >= 3


def test_test_data_counts_before_any_oracle(validate):
    result = validate(NEGATE, data=DataSet("data", [X], [X]))
    assert (result.outcome, result.diagnostics[0].code) == (Outcome.MISMATCH, "wrong-output-value")


def test_a_run_that_fails_on_its_test_data_is_a_mismatch(validate):
    result = validate(NEGATE, data=DataSet("data", [X.reshape(1, 3)], [-X]))
    assert (result.outcome, result.diagnostics[0].code) == (Outcome.MISMATCH, "run-failed")


def test_a_wrong_library_is_a_mismatch_when_the_oracles_agree(tmp_path):
    with faults.in_operator("Neg"), pytest.raises(tensorkiln.CompileError) as raised:
        tensorkiln.compile(text_model(NEGATE), tmp_path / "model.so", ["--validate"])
    assert raised.value.outcome is Outcome.MISMATCH


@pytest.mark.parametrize(("offset", "status"), [(0, "matched"), (2, "inconclusive")])
def test_oracles_that_disagree_do_not_blame_the_compiler(validate, monkeypatch, offset, status):
    monkeypatch.setattr(validation, "installed_oracles", lambda: [skewed(ONNX_RUNTIME, 1), skewed(REFERENCE, offset)])
    result = validate(NEGATE)
    assert (result.status, result.outcome, result.diagnostics[0].code) == (status, Outcome.OK, "oracles-disagree")


def test_a_model_that_no_oracle_runs_is_not_blamed(validate):
    result = validate("(float[N, 3] a, float[M] b) => (y) { c = Concat <axis = 0> (b, b) y = Add(a, c) }")
    assert (result.status, result.outcome, result.diagnostics[0].code) == ("not-run", Outcome.OK, "not-validated")


def test_demoted_doubles_are_compared_as_floats(validate):
    assert validate("(double[3] x) => (y) { y = Exp(x) }", "--demote-f64-to-f32").status == "matched"


def test_a_foreign_library_runs_under_qemu(validate):
    require("qemu-aarch64")
    model = "(float[N, 3] x, string[N] s) => (y, t) { y = Tanh(x) t = Concat <axis = 0> (s, s) }"
    with faults.in_kernels("tk.tanh"):
        result = validate(model, "--target-triple=aarch64-linux-gnu", timed=True)
    assert [check.kind for check in result.outputs] == ["value", None]
    assert result.outputs[0].error == pytest.approx(result.outputs[0].largest * 0.25, rel=1e-4)


def test_without_qemu_a_foreign_library_is_reported_as_not_run(validate, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = validate(NEGATE, "--target-triple=aarch64-linux-gnu")
    assert (result.status, result.outcome) == ("not-run", Outcome.OK)
    assert "qemu-aarch64" in result.diagnostics[0].message


@pytest.mark.parametrize(
    ("error", "thresholds", "status"),
    [(5e-4, {F32: 1e-6}, "mismatch"), (0.1, {F32: 0.2}, "matched"), (0.1, {F16: 0.2}, "mismatch")],
)
def test_a_threshold_holds_for_outputs_of_its_type(validate, error, thresholds, status):
    x = np.float32([1, 20, 300])
    assert validate(NEGATE, data=DataSet("data", [x], [np.float32(error) - x], thresholds)).status == status


@pytest.mark.parametrize(
    ("outputs", "status"), [([IGNORED, X], "matched"), ([IGNORED, -X], "mismatch"), ([IGNORED] * 2, "inconclusive")]
)
def test_ignored_outputs_are_not_checked_and_alone_match_nothing(validate, outputs, status):
    model = "(float[3] x) => (y, z) { y = Neg(x) z = Identity(x) }"
    assert validate(model, data=DataSet("data", [X], outputs)).status == status
