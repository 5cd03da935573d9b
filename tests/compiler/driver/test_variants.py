import itertools
import json
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, rejection_of
from tests.support.decoders import LanguageModel, assert_session
from tests.support.kernels import VECTOR_UNITS
from tests.support.models import random_array, text_model
from tests.support.programs import require

import tensorkiln
from tensorkiln.codegen.objects import Objects
from tensorkiln.runtime.library_files import read_signature
from tensorkiln.runtime.signature import cpu_names
from tensorkiln.targets import cpus
from tensorkiln.targets.cpus import resolve_cpus
from tensorkiln.targets.target import resolve_target

pytestmark = pytest.mark.skipif(not resolve_cpus().triple.startswith("x86_64"), reason="it runs code for x86-64")

LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
RANDOM = np.random.default_rng(0)


def network(weight_type=np.float32):
    """A convolution in Winograd's form, then a deep and ragged product with any number of rows."""
    arrays = {
        "k": RANDOM.normal(size=(32, 32, 3, 3)).astype("f"),
        "w": RANDOM.normal(size=(2048, 150)).astype(weight_type),
    }
    nodes = [
        helper.make_node("Conv", ["x", "k"], ["c"], pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("Reshape", ["r", "rows"], ["f"]),
        helper.make_node("Cast", ["w"], ["wide"], to=1),
        helper.make_node("MatMul", ["f", "wide"], ["y"]),
    ]
    ports = helper.make_tensor_value_info("x", 1, ["n", 32, 16, 16]), helper.make_tensor_value_info("y", 1, [None, 150])
    weights = [
        numpy_helper.from_array(array, name) for name, array in (arrays | {"rows": np.array([-1, 2048])}).items()
    ]
    graph = helper.make_graph(nodes, "network", ports[:1], ports[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def negation():
    return onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[40] x) => (float[40] y) { y = Neg(x) }'
    )


def runnable(library):
    for cpu in cpu_names(read_signature(library)):
        try:
            yield tensorkiln.load(library, 2, cpu=cpu)
        except tensorkiln.RunError as error:
            assert "this CPU lacks" in str(error)


@pytest.mark.parametrize("weight_type", [np.float32, np.float16])
def test_each_cpu_computes_the_model_from_one_copy_of_the_weights(tmp_path, weight_type):
    model, x = network(weight_type), RANDOM.normal(size=(5, 32, 16, 16)).astype("f")
    for cpu in ("portable", LEVELS[0]):
        tensorkiln.compile(model, tmp_path / cpu, [f"--target-cpu={cpu}", "--external-weights"])
    assert cpu_names(read_signature(tmp_path / "portable")) == LEVELS
    assert (tmp_path / "portable.weights").stat().st_size <= 1.01 * (tmp_path / f"{LEVELS[0]}.weights").stat().st_size
    models = list(runnable(tmp_path / "portable"))
    assert tensorkiln.load(tmp_path / "portable").cpu == models[0].cpu
    assert models[-1].cpu == LEVELS[-1]
    for inputs in ([x], [x[:1]]):
        for each in models:
            assert_outputs(each.run(inputs), ONNX_RUNTIME.run(model, inputs), of_largest=1e-5)


@pytest.mark.parametrize(("first", "second"), [("avx512", "avx2"), ("avx2", "sse")])
@pytest.mark.parametrize("stored", [np.float32, np.float16, np.float64])
def test_tiles_of_any_width_join_the_shared_panels(tmp_path, monkeypatch, first, second, stored):
    """Two CPUs that any x86-64 runs stand in for those with these vectors."""
    units = {LEVELS[2]: VECTOR_UNITS[first], "x86-64": VECTOR_UNITS[second]}

    def resolve(triple, cpu, features):
        tuning = {name: value for name, value in vars(units[cpu]).items() if name != "formats"}
        return replace(resolve_target(triple, cpu, features), **tuning)

    monkeypatch.setattr(cpus, "resolve_target", resolve)
    type, dtype = (11, np.float64) if stored is np.float64 else (1, np.float32)
    weights = {f"w{columns}": random_array(2112, columns).astype(stored) for columns in (20, 100, 208)}
    products = " ".join(f"{w}c = Cast<to={type}>({w}) {w}y = MatMul(r, {w}c)" for w in weights)
    name = "double" if type == 11 else "float"
    text = f"({name}[N, 2112] x, {name}[2112, K] z) => (w20y, w100y, w208y, open) {{"
    model = text_model(f"{text} r = Relu(x) {products} open = MatMul(x, z) }}", constants=weights)
    tensorkiln.compile(model, tmp_path / "m.so", f"--target-cpu={','.join(units)}")
    for cpu, (rows, columns) in itertools.product(units, [(1, 1), (2, 17), (47, 70)]):
        x, z = random_array(rows, 2112).astype(dtype), random_array(2112, columns).astype(dtype)
        x[:, ::3] = -1
        expected = [*(np.maximum(x, 0) @ w.astype(dtype) for w in weights.values()), x @ z]
        assert_outputs(tensorkiln.load(tmp_path / "m.so", 2, cpu=cpu).run([x, z]), expected, of_largest=1e-5)


def test_a_group_of_channels_may_be_wider_than_a_lesser_cpus_vectors(tmp_path):
    text, x = "(float[1, 24, 4, 4] x) => (y) { y = Conv<group=3>(x, w) }", random_array(1, 24, 4, 4)
    model = text_model(text, constants={"w": random_array(24, 8, 2, 2)})
    tensorkiln.compile(model, tmp_path / "m.so", "--target-cpu=portable")
    for each in runnable(tmp_path / "m.so"):
        assert_outputs(each.run([x]), ONNX_RUNTIME.run(model, [x]))


def test_bytes_bring_the_cpus_that_multiply_them_faster(tmp_path):
    x, w = RANDOM.integers(0, 256, (9, 64), np.uint8), RANDOM.integers(-128, 128, (64, 70), np.int8)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (uint8[9, 64] x) => (int32[9, 70] y) { y = MatMulInteger(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    tensorkiln.compile(model, tmp_path / "m.so", "--target-cpu=Portable --profile")
    assert cpu_names(read_signature(tmp_path / "m.so")) == ["cascadelake", LEVELS[0], "alderlake", *LEVELS[1:]]
    for each in runnable(tmp_path / "m.so"):
        np.testing.assert_equal(each.run([x]), [x.astype(np.int32) @ w])
        assert {kernel.calls for kernel in each.profile()} == {1}


def test_a_bundle_is_portable_and_picks_by_the_cpu(tmp_path):
    qemu = require("qemu-x86_64")
    (data := tmp_path / "case/test_data_set_0").mkdir(parents=True)
    x = RANDOM.normal(size=40).astype("f")
    np.save(data / "input_0.npy", x)
    np.save(data / "output_0.npy", -x)
    tensorkiln.compile(negation(), tmp_path / "m.so", bundle=tmp_path, test_data=data.parent)
    target = json.loads((tmp_path / "manifest.json").read_text())["target"]
    assert (target["cpu"], "avx" in target["features"]) == (",".join(LEVELS), False)
    for cpu, status, text in [("Haswell", 0, LEVELS[1]), ("Nehalem", 0, LEVELS[2]), ("core2duo", 1, "lacks sse4.1")]:
        ran = subprocess.run([qemu, "-cpu", cpu, tmp_path / "selftest"], capture_output=True, text=True)
        assert (ran.returncode, text in ran.stdout + ran.stderr) == (status, True)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", [resolve_cpus().cpu]),
        ("--emit-wheel", LEVELS),
        ("--emit-wheel --target-cpu=host", [resolve_cpus().cpu]),
        ("--target-cpu='x86-64-v2, X86-64-V3,x86-64-v2'", LEVELS[1:]),
    ],
)
def test_the_flags_choose_the_cpus(tmp_path, flags, names):
    tensorkiln.compile(negation(), tmp_path / "m.so", flags)
    assert cpu_names(read_signature(tmp_path / "m.so")) == names
    with pytest.raises(tensorkiln.RunError, match="no code for the CPU 'k8'"):
        tensorkiln.load(tmp_path / "m.so", cpu="k8")


def test_an_unknown_cpu_in_a_list_is_named():
    assert "'v3' is not a CPU" in str(rejection_of(negation(), "--target-cpu=x86-64-v2,v3"))


def test_validation_finds_a_fault_in_the_last_cpus_code(monkeypatch):
    offer = Objects._offer

    def spoiling(objects, variant, function):
        for operation in function.walk():
            if variant.target.cpu == "x86-64" and operation.name == "arith.negf":
                operation.name = "math.absf"
        offer(objects, variant, function)

    monkeypatch.setattr(Objects, "_offer", spoiling)
    error = rejection_of(negation(), "--target-cpu=x86-64-v2,x86-64", "--validate")
    assert error.outcome == "mismatch"
    assert "this is the library's code for x86-64" in [note.message for note in error.diagnostics[0].notes]


def test_blocks_of_four_bits_are_read_in_strips_and_stored_once(tmp_path):
    codes, scales = RANDOM.integers(0, 256, (150, 16, 16), np.uint8), RANDOM.uniform(0.5, 1, 150 * 16).astype("f")
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[n, 512] x) => (float[n, 150] y) {
            y = com.microsoft.MatMulNBits<K = 512, N = 150, bits = 4, block_size = 32, accuracy_level = 4>(x, w, s)
        }""")
    model.graph.initializer.extend([numpy_helper.from_array(codes, "w"), numpy_helper.from_array(scales, "s")])
    tensorkiln.compile(model, tmp_path / "m.so", "--target-cpu=portable --precision=int8 --external-weights")
    assert (tmp_path / "m.so.weights").stat().st_size < 1.2 * (codes.nbytes + scales.nbytes)
    x = RANDOM.normal(size=(7, 512)).astype("f")
    weights = (np.stack([codes & 15, codes >> 4], -1).reshape(-1, 32) - 8.0) * scales[:, None]
    for each in runnable(tmp_path / "m.so"):
        assert_outputs(each.run([x]), [(x @ weights.reshape(150, 512).T).astype("f")], of_largest=2e-2)


def test_each_cpu_reads_the_cache_that_the_first_laid_out(tmp_path):
    model = LanguageModel(layers=1)
    tensorkiln.compile(model.onnx, tmp_path / "m.so", "--target-cpu=x86-64-v4,x86-64-v3 --decoder")
    for each in runnable(tmp_path / "m.so"):
        assert_session(each, model, parts=(70, 1, 1, 9))
