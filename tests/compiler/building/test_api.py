import json
import subprocess
import tarfile
from importlib.resources import files

import numpy as np
import onnx
import pytest
from onnx import helper
from tests.support.cases import NEGATE, X, write_case
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model

import tensorkiln
from tensorkiln import backend

EXAMPLE = str(files("tensorkiln") / "examples" / "mlp.onnx")


def test_the_example_compiles_small_and_the_same_each_time(tmp_path):
    tensorkiln.compile(EXAMPLE, tmp_path / "from_path.so")
    tensorkiln.compile(onnx.load(EXAMPLE), str(tmp_path / "from_proto.so"))
    assert (tmp_path / "from_path.so").read_bytes() == (tmp_path / "from_proto.so").read_bytes()
    assert (tmp_path / "from_path.so").stat().st_size < 100_000
    model, x = tensorkiln.load(tmp_path / "from_path.so"), random_array(5, 64)
    assert (model.input_names, model.output_names) == (["x"], ["probabilities"])
    assert_outputs(model.run({"x": x}), ONNX_RUNTIME.run(onnx.load(EXAMPLE), [x]))


def test_a_refusal_has_its_outcome_and_diagnostics(tmp_path):
    with pytest.raises(tensorkiln.CompileError, match="riscv64") as refusal:
        tensorkiln.compile(EXAMPLE, tmp_path / "model.so", flags=["--target-triple=riscv64-linux-gnu"])
    assert refusal.value.outcome == "unsupported"
    assert [found.code for found in refusal.value.diagnostics] == ["unsupported-target"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["2fast", "a b", "../x", "é", "pthread", "m", "tk", "a_"])
def test_a_name_that_cannot_start_a_symbol_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="--name"):
        tensorkiln.compile(EXAMPLE, tmp_path / "model.so", flags=[f"--name={name}"])


def test_validation_reports_a_mismatch(tmp_path):
    write_case(tmp_path / "case", outputs=(X + 1,))
    with pytest.raises(tensorkiln.CompileError) as refusal:
        tensorkiln.compile(tmp_path / "case" / "model.onnx", tmp_path / "model.so", flags=["--validate"])
    assert refusal.value.outcome == "mismatch"


def test_a_bundle_of_a_case_folder_tests_itself_and_equals_its_archive(tmp_path):
    write_case(tmp_path / "case", NEGATE)
    flags = ["--name=net", "--emit-bundle"]
    tensorkiln.compile(tmp_path / "case" / "model.onnx", tmp_path / "out.so", flags, bundle=tmp_path / "bundle")
    assert subprocess.check_output([tmp_path / "bundle" / "selftest"], text=True).endswith("passed\n")
    with tarfile.open(tmp_path / "out.bundle.tar") as archive:
        archived = {entry.name: archive.extractfile(entry).read() for entry in archive}
    assert archived == {f"net/{file.name}": file.read_bytes() for file in (tmp_path / "bundle").iterdir()}
    assert set(json.loads(archived["net/manifest.json"])["memory"]) == {
        "weights_bytes",
        "arena_bytes",
        "has_dynamic_buffers",
    }


def test_the_backend_gives_outputs_by_position_and_by_name():
    prepared = backend.prepare(text_model("(float[2] x) => (y, z) { y = Neg(x) z = Abs(x) }"))
    x = np.array([1, -2], np.float32)
    for inputs in (x, [x], {"x": x}):
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([-1, 2], [1, 2])


def test_the_backend_runs_one_node_with_an_omitted_operand():
    node = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert backend.run_node(node, [np.array([1, 9]), np.int64(4)])[0].tolist() == [1, 4]


def test_the_backend_is_for_the_cpu():
    assert [backend.supports_device(device) for device in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    with pytest.raises(ValueError, match="CUDA"):
        backend.prepare(onnx.load(EXAMPLE), "CUDA")
