import json
import subprocess

import numpy as np
import pytest
from tests.support import faults
from tests.support.command_line import tensorkiln as tensorkiln
from tests.support.models import text_model
from tests.support.narrowing import WEIGHTS, right_output, samples, write_data_sets, write_perceptron
from tests.support.programs import require

from tensorkiln.flags.parsing import UsageError, parse_flags

UNSEEN = samples(3, first=200)


@pytest.fixture
def case(tmp_path):
    write_data_sets(tmp_path / "case/calibration", samples())
    return write_perceptron(tmp_path / "case").parent


def test_flags_are_taken_as_people_spell_them():
    flags = parse_flags("--precision=BF16 --max-error=2.9%").flags
    assert (flags.precision, flags.max_error) == ("bf16", 0.029)
    for wrong in ("3", "0", "nan", "%", "inf%", "0,03"):
        with pytest.raises(UsageError, match=f"cannot be '{wrong}'.*such as 0.03"):
            parse_flags(f"--max-error={wrong}")
    with pytest.raises(UsageError, match="'bf16', 'int8' or 'int4'"):
        parse_flags("--precision=fp16")


def test_without_test_data_the_samples_set_aside_are_validated_and_all_is_reported(tensorkiln, case):
    flags = ("--calibration-data", case / "calibration", "--max-error", "5%", "--validate", "--bundle", "bundle")
    ended = tensorkiln("compile", case / "model.onnx", *flags)
    assert ended.status == 0, ended.errors
    report = json.loads((case.parent / "bundle/manifest.json").read_text())["precision"]
    error = f"{100 * report['outputs'][0]['error']:.3g}%"
    assert "on 2 samples set aside, after tuning on 6" in ended.errors
    assert f"y: {error}, within the budget of 5%" in ended.errors
    assert "layer_a (" in ended.errors
    assert "calibration/test_data_set_3/input_0.pb and 1 more" in ended.errors
    assert f"y: relative L2 error {error}, against a budget of 5%" in ended.errors


@pytest.mark.parametrize("precision", ["bf16", "int8", "int4"])
def test_a_library_without_calibration_passes_on_seeded_inputs(tensorkiln, case, precision):
    ended = tensorkiln("compile", case / "model.onnx", f"--precision={precision}", "--validate")
    assert ended.status == 0, ended.errors
    assert "not measured" in ended.errors


def test_quantised_outputs_have_a_budget_and_labels_stay_exact(tensorkiln, tmp_path):
    text = """(float[16, 64] x) => (q, label) <float s = {0.02}, int8 z = {0}> {
        a = MatMul(x, w0) q = QuantizeLinear(a, s, z) b = MatMul(x, w1) label = ArgMax<axis = 1>(b) }"""
    model = write_perceptron(tmp_path, text_model(text, constants=WEIGHTS))
    ended = tensorkiln("compile", model, "--precision=int4", "--validate")
    assert ended.status == 0, ended.errors
    assert "q: relative L2" in ended.errors
    assert "label: largest error 0 " in ended.errors


def off_in_the_first(x):
    """By 7% there, which is 4% of all three."""
    return right_output(x) * (1.07 if x is UNSEEN[0] else 1)


@pytest.mark.parametrize(
    ("flags", "answer", "passes"),
    [
        ("--max-error=0.06", off_in_the_first, True),
        ("--max-error=0.03", off_in_the_first, False),
        ("--precision=int8", right_output, True),
        ("--precision=int8", lambda x: right_output(x) * 1.1, False),
        ("--precision=int8", lambda x: right_output(x) + 0.05, False),
        ("--precision=int4", lambda x: -right_output(x), False),
        ("--precision=int8 --validate-rtol=1e-4", right_output, False),
    ],
)
@pytest.mark.parametrize("target", ["native", "wasm"])
def test_validation_and_the_self_tests_agree(tensorkiln, case, target, flags, answer, passes):
    write_data_sets(case, UNSEEN, answer)
    program = [require("node"), "bundle/selftest.mjs"] if target == "wasm" else ["bundle/selftest"]
    choice = "--target-triple=wasm32" if target == "wasm" else "--validate"
    ended = tensorkiln("compile", case, *flags.split(), "--bundle=bundle", choice)
    assert ended.status == (0 if passes or target == "wasm" else 1), ended.errors
    tested = subprocess.run(program, capture_output=True, text=True)
    assert (tested.returncode, "MISMATCH" in tested.stdout) == (int(not passes), not passes), tested


def test_inputs_beyond_the_calibrated_range_blame_no_node(tensorkiln, case):
    write_data_sets(case, [np.float32(30) * x for x in UNSEEN], right_output)
    assert tensorkiln("test", case, "--max-error=0.02", "--json=results.json").status == 1
    [result] = json.loads((case.parent / "results.json").read_text())["items"]
    assert result["precision"]["max_error"] == result["validation"]["outputs"][0]["budget"] == 0.02
    assert (result["validation"]["blame"]["stage"], result["validation"]["blame"]["is_certain"]) == ("precision", False)
    ended = tensorkiln("reduce", case, "-o", "small", "--max-error=0.02")
    assert (ended.status, "narrow formats are the likely cause" in ended.errors) == (1, True)


def test_a_real_fault_is_blamed_on_its_node_and_not_on_a_narrow_product_before_it(tensorkiln, case):
    with faults.in_operator("Tanh"):
        ended = tensorkiln("compile", case, "--max-error=0.05", "--validate", "--diagnostics-format=json")
        reduced = tensorkiln("reduce", case, "-o", "small", "--max-error=0.05")
    assert json.loads(ended.output)[0]["location"]["node"] == "layer_r"
    assert "to 1 (Tanh)" in reduced.errors
    assert tensorkiln("test", "small").status == 0
