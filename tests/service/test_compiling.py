import hashlib
import io
import tarfile
import zipfile
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from tests.support.models import text_model
from tests.support.parameters import safetensors
from tests.support.services import WAIT, adder, assert_problem

import tensorkiln

X = np.arange(4, dtype=np.float32)
TENSOR = "!torch.vtensor<[4],f32>"


def function_of(op):
    return f"""func.func @main(%x: {TENSOR}) -> {TENSOR} attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{
  %0 = torch.operator "onnx.{op}"(%x) : ({TENSOR}) -> {TENSOR}
  return %0 : {TENSOR}
}}
"""


def output_of(api, artifact, folder):
    content = api.download(artifact)
    assert (hashlib.sha256(content).hexdigest(), len(content)) == (artifact["sha256"], artifact["size"])
    (folder / artifact["name"]).write_bytes(content)
    return tensorkiln.load(folder / artifact["name"]).run([X])[0]


@pytest.fixture
def external_files(tmp_path):
    model = text_model("(float[4] x) => (y) { y = Mul(x, w) }", constants={"w": X})
    (tmp_path / "weights").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights/w.bin", size_threshold=0)
    return {name: (tmp_path / name).read_bytes() for name in ("m.onnx", "weights/w.bin")}


def test_an_upload_becomes_a_library_that_runs(api, tmp_path):
    response = api.offer(adder(1))
    assert response.status_code == 202
    assert response.json()["outcome"] is None
    job = api.get(response.headers["location"], headers=WAIT).json()
    assert (job["state"], job["outcome"], job["diagnostics"]) == ("done", "ok", [])
    assert [artifact["name"] for artifact in job["artifacts"]] == ["libmodel.so"]
    np.testing.assert_array_equal(output_of(api, job["artifacts"][0], tmp_path), X + 1)


def test_dumps_run_from_the_parse_to_assembly(api):
    response = api.offer(adder(2), flags="--print-ir-after-all", headers=WAIT)
    assert response.status_code == 200
    first, *_, last = response.json()["dumps"]
    assert (first["pass"], last["language"]) == ("parse", "asm")
    assert b"onnx.Add" in api.download(first)
    assert b"tk_main" in api.download(last)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (adder(3)[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
    ],
)
def test_a_file_that_is_no_model_is_told_for_what_it_is(api, content, words):
    job = api.compile(content, "mine.onnx")
    [found] = job["diagnostics"]
    assert (job["outcome"], job["artifacts"], found["location"]["file"]) == ("invalid", [], "mine.onnx")
    assert words in found["code"] + found["message"]


def test_an_unknown_flag_is_refused_with_the_nearest(api):
    assert_problem(api.offer(adder(4), flags="--target-cup=host"), 400, "--target-cpu")


def test_wrong_forms_are_explained(api):
    assert_problem(api.post("/v1/jobs", data={"flags": "-O0"}), 400, "model=@")
    assert_problem(api.post("/v1/jobs", files={"model": (None, "model.onnx")}), 422, "put @ before")
    assert_problem(api.offer(adder(4), flag="-O0"), 422, "flag")


def test_a_pasted_iree_command_line_supplies_flags(api):
    line = (
        "cd /tmp && iree-compile m.mlir --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic "
        "--iree-llvmcpu-enable-ukernels=all -o m.vmfb 2>log"
    )
    job = api.compile(adder(5), flags=line)
    [warning] = job["diagnostics"]
    assert (job["outcome"], job["target"]["cpu"], warning["severity"]) == ("ok", "x86-64", "warning")
    assert "ukernels" in warning["message"]
    assert_problem(api.offer(adder(5), flags="--iree-hal-target-backends=cuda"), 400, "cuda")


def test_each_split_has_its_own_outcome_and_artifact(api, tmp_path):
    text = "// -----\n".join([function_of("Neg"), "func.func @broken(\n", function_of("Relu")])
    job = api.compile(text.encode(), "three.mlir")
    assert [(split["outcome"], split["artifact"]) for split in job["splits"]] == [
        ("ok", "libmodel.1.so"),
        ("invalid", None),
        ("ok", "libmodel.3.so"),
    ]
    assert job["outcome"] == "invalid"
    assert job["diagnostics"][0]["location"]["line"] in (6, 7)
    np.testing.assert_array_equal([output_of(api, artifact, tmp_path) for artifact in job["artifacts"]], [-X, X])


def test_host_is_this_machine_unless_the_client_names_its_own(api):
    assert api.compile(adder(6))["target"]["cpu"] == "portable"
    client = {"host_triple": "aarch64-linux-gnu", "host_cpu": "neoverse-n1"}
    job = api.compile(adder(6), **client)
    assert (job["outcome"], job["target"]["cpu"]) == ("ok", "neoverse-n1")
    assert api.download(job["artifacts"][0])[18] == 183  # ELF's number for AArch64
    # The worker's own platform is foreign to that client, so `host` is its baseline.
    assert api.compile(adder(6), flags="--target-triple=x86_64-linux-gnu", **client)["target"]["cpu"] == "x86-64"


@pytest.mark.parametrize(("asked", "resolved"), [("host", "x86-64-v2"), ("haswell", "haswell")])
def test_a_run_line_chooses_the_cpu_and_its_host_is_the_clients(api, asked, resolved):
    text = f"// RUN: iree-compile --iree-llvmcpu-target-cpu={asked} %s\n{function_of('Abs')}"
    job = api.compile(text.encode(), "m.mlir", host_triple="x86_64-linux-gnu", host_cpu="x86-64-v2")
    assert job["target"]["cpu"] == resolved


def test_an_unknown_target_ends_as_it_would_locally(api):
    job = api.compile(adder(7), flags="--target-triple=sparc-sun-solaris")
    assert (job["outcome"], job["target"], job["diagnostics"][0]["code"]) == ("unsupported", None, "unsupported-target")


@pytest.mark.parametrize("field", ["data", "model"])
def test_external_data_comes_as_further_files(api, external_files, tmp_path, field):
    files = [
        (field, ("weights/w.bin", external_files["weights/w.bin"])),
        ("model", ("m.onnx", external_files["m.onnx"])),
    ]
    job = api.post("/v1/jobs", files=files, headers=WAIT).json()
    np.testing.assert_array_equal(output_of(api, job["artifacts"][0], tmp_path), X * X)


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_external_data_comes_in_an_archive(api, external_files, tmp_path, suffix):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") if suffix == "zip" else tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in external_files:
            (archive.write if suffix == "zip" else archive.add)(tmp_path / name, name)
    job = api.compile(packed.getvalue(), f"model.{suffix}")
    np.testing.assert_array_equal(output_of(api, job["artifacts"][0], tmp_path), X * X)


def test_validation_says_whose_code_it_ran_and_whose_it_could_not(api, tmp_path):
    # No CPU has the instructions of both of the last two: AVX-VNNI-INT16 is Intel's alone, and SSE4a AMD's.
    job = api.compile(adder(11), flags="--validate --target-cpu=x86-64-v2,lunarlake,bdver1")
    assert (job["outcome"], job["validation"]["status"]) == ("ok", "matched")
    [found] = job["diagnostics"]
    assert (found["code"], found["severity"]) == ("cpu-not-validated", "warning")
    (library := tmp_path / "m.so").write_bytes(api.download(job["artifacts"][0]))
    ran, idle = found["message"].split("was run, but this machine cannot run")
    for cpu in ("x86-64-v2", "lunarlake", "bdver1"):
        assert (cpu in ran) != (cpu in idle)
        with nullcontext() if cpu in ran else pytest.raises(tensorkiln.RunError, match="this CPU lacks"):
            tensorkiln.load(library, cpu=cpu)


@pytest.mark.parametrize(("expected", "outcome"), [(X + 10, "ok"), (X, "mismatch")])
def test_validation_runs_the_library_on_the_uploaded_data(api, expected, outcome):
    tensors = {"input_0.pb": X, "output_0.pb": expected}
    files = [
        ("data", (f"test_data_set_0/{name}", onnx.numpy_helper.from_array(array).SerializeToString()))
        for name, array in tensors.items()
    ]
    job = api.compile(adder(10), flags="--validate --target-cpu=generic", files=files)
    assert (job["outcome"], bool(job["diagnostics"])) == (outcome, outcome != "ok"), job["diagnostics"]


def test_missing_external_data_is_named(api, external_files):
    job = api.compile(external_files["m.onnx"])
    assert job["outcome"] == "invalid"
    assert "weights/w.bin" in job["diagnostics"][0]["message"]


@pytest.mark.parametrize("name", ["../w.bin", "/w.bin", "a/../../w.bin", "model.onnx", "model.onnx/w", "w" * 300, "."])
def test_a_file_that_cannot_be_laid_out_is_refused(api, name):
    assert_problem(api.offer(adder(8), files=[("data", (name, b"1"))]), 400, name[:10])


def test_a_lone_files_name_is_only_text(api):
    job = api.compile(adder(9), "../up/-o $(x) <b>é.ONNX")
    assert (job["name"], job["outcome"]) == ("-o $(x) <b>é.ONNX", "ok")


def test_parameters_come_as_further_files_or_are_filled(api, tmp_path):
    text = """util.global private @w = #flow.parameter.named<"w"> : tensor<4xf32>
    util.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %w = util.global.load @w : tensor<4xf32>
      %y = arith.mulf %x, %w : tensor<4xf32>
      util.return %y : tensor<4xf32>
    }"""
    job = api.compile(text, "m.mlir", files=[("model", ("m.safetensors", safetensors({"w": X})))])
    np.testing.assert_array_equal(output_of(api, job["artifacts"][0], tmp_path), X * X)
    assert [found["code"] for found in api.compile(text, "m.mlir")["diagnostics"]] == ["missing-external-data"]
    job = api.compile(text, "m.mlir", flags="--fill-missing-weights")
    np.testing.assert_array_equal(output_of(api, job["artifacts"][0], tmp_path), X * 0)
