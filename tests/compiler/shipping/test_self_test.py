import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper
from tests.support.cases import X, write_case
from tests.support.handwritten import mapping, program, vector_ports
from tests.support.models import random_array, text_model
from tests.support.outputs import FAMILIES
from tests.support.programs import require

from tensorkiln.accuracy.tolerances import Tolerance
from tensorkiln.codegen.link import link_shared
from tensorkiln.shipping import SelfTest
from tensorkiln.shipping.bundle import write_bundle
from tensorkiln.targets.target import resolve_target

TRIPLES = [None, "wasm32"]


def verdicts(bundle):
    """Whether each output of each data set matched."""
    script = bundle / "selftest.mjs"
    command = [require("node"), script] if script.exists() else [bundle / "selftest", "1"]
    finished = subprocess.run(command, capture_output=True, text=True)
    found = [not line.endswith("MISMATCH") for line in finished.stdout.splitlines() if line.startswith("data set")]
    assert finished.returncode == (0 if all(found) else 1), finished.stderr
    return found


def judge_copies(folder, triple, data_sets, precision):
    """The library hands each input back."""
    dtype = data_sets[0][0][0].dtype
    bits = f"i{8 * dtype.itemsize}"
    code = mapping(bits, bits, f"%y = or {bits} %x, 0")
    copier = program(folder, code, vector_ports(dtype.name, dtype.name), target=resolve_target(triple))
    link_shared(copier, folder / "copier.so")
    write_bundle(copier, folder / "copier.so", "1.0", SelfTest(data_sets, [precision]), folder=folder / "bundle")
    return verdicts(folder / "bundle")


@pytest.mark.parametrize("triple", TRIPLES)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_it_judges_by_the_default_measure(tmp_path, family, triple):
    data_sets = [
        ([ours.astype(family.dtype)], [theirs.astype(family.dtype)], Tolerance(by_spread=True))
        for ours, theirs, _ in family.pairs.values()
    ]
    found = dict(zip(family.pairs, judge_copies(tmp_path, triple, data_sets, family.precision), strict=True))
    assert found == {name: is_right for name, (*_, is_right) in family.pairs.items()}


@pytest.mark.parametrize("triple", TRIPLES)
def test_it_keeps_what_a_case_states(tmp_path, triple):
    stated = [
        (5e-4, Tolerance(), True),
        (5e-4, Tolerance(f32_threshold=1e-6), False),
        (0.2, Tolerance(f32_threshold=0.25), True),
        (0.2, Tolerance(of_largest=0.1), True),
        (0.2, Tolerance(cosine=0.99), True),
        (2, Tolerance(cosine=0.99), False),
    ]
    data_sets = [([X + error], [X], tolerance) for error, tolerance, _ in stated]
    assert judge_copies(tmp_path, triple, data_sets, FAMILIES["f32"].precision) == [passes for *_, passes in stated]


def bundle_of(case, *flags):
    command = [sys.executable, "-m", "tensorkiln_cli", "compile", case / "model.onnx", "-o", case.parent / "m.so"]
    subprocess.run([*command, "--bundle", case.parent / "bundle", *flags], check=True)
    return case.parent / "bundle"


@pytest.mark.parametrize("flags", [[], ["--target-triple=wasm32"]])
def test_it_honours_a_flag_file(tmp_path, flags):
    case = write_case(tmp_path / "case", "(float[2] x) => (a, b, c) { a = Abs(x) b = Neg(x) c = Relu(x) }", inputs=())
    lines = ["--input=2xf32=1 2", "--expected_output=(ignored)", "--expected_output=2xf32=-1 -2.0005"]
    lines += ["--expected_output=2xf32=1 2", "--expected_f32_threshold=1e-6"]
    (case / "run_module_io_flags.txt").write_text("\n".join(lines))
    assert verdicts(bundle_of(case, *flags)) == [True, False, True]


def test_each_element_of_a_sequence_has_its_own_scale(tmp_path):
    x, w = random_array(5000) / 1000, random_array(5000, seed=1)
    model = text_model("(float[5000] x) => (seq(float[5000]) y) { y = SequenceConstruct(x, w) }", constants={"w": w})
    case = write_case(tmp_path / "case", model, inputs=[x], outputs=())
    expected = numpy_helper.from_list([x + np.float32(1e-4), w], "y")
    (case / "test_data_set_0" / "output_0.pb").write_bytes(expected.SerializeToString())
    assert verdicts(bundle_of(case)) == [False, True, True]
