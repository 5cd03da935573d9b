import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tests.support.handwritten import build_scaler

import tensorkiln
from tensorkiln import RunError
from tensorkiln.runtime.context import Context
from tensorkiln.targets.target import resolve_target

ONE = [np.ones(1, np.float32)]


@pytest.mark.parametrize("options", [{}, {"padding": 9 << 20}, {"external_weights": True}], ids=str)
def test_a_path_compiled_again_gives_the_new_model_and_the_old_one_keeps_working(tmp_path, options):
    models = [tensorkiln.load(build_scaler(tmp_path / "model.so", factor, **options)) for factor in (2, 3, 4)]
    assert [model.run(ONE)[0][0] for model in models] == [2, 3, 4]
    assert Context(models[0]._library, threads=1).run(ONE)[0][0] == 2


def test_a_small_library_survives_being_overwritten_in_place(tmp_path):
    old = tensorkiln.load(build_scaler(tmp_path / "model.so", 2))
    shutil.copyfile(build_scaler(tmp_path / "other.so", 3, padding=4096), tmp_path / "model.so")
    assert [model.run(ONE)[0][0] for model in (old, tensorkiln.load(tmp_path / "model.so"))] == [2, 3]


def test_a_bare_file_name_and_any_model_name_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_scaler(Path('odd "é" name.so'), 5, padding=9 << 20, name="Detector_2")
    assert tensorkiln.load('odd "é" name.so').run(ONE)[0][0] == 5


def test_running_imports_no_compiler(tmp_path):
    script = "import sys, tensorkiln; tensorkiln.load(sys.argv[1]).run([[1.0]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, build_scaler(tmp_path / "model.so", 2)], text=True)
    assert {"onnx", "llvmlite", "pydantic", "ml_dtypes"}.isdisjoint(modules.split())


def test_a_collected_model_leaves_no_file_or_mapping(tmp_path):
    library = build_scaler(tmp_path / "model.so", 2, name="dropped", external_weights=True)

    def held():
        mappings = Path("/proc/self/maps").read_text()
        return len(list(Path("/proc/self/fd").iterdir())), "memfd:dropped" in mappings, str(tmp_path) in mappings

    gc.collect()
    before = held()
    model = tensorkiln.load(library, threads=3)
    cycle = [model, model.run([np.ones(100_000, np.float32)])]
    cycle.append(cycle)
    assert held()[1:] == (True, True)
    del model, cycle
    gc.collect()
    assert held() == before


def test_many_threads_run_one_model_at_once(tmp_path):
    model = tensorkiln.load(build_scaler(tmp_path / "model.so", 2), threads=2)

    def is_right(size):
        x = np.arange(size, dtype=np.float32)
        return np.array_equal(model.run([x])[0], 2 * x)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(0, 60_000, 150)))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda library: b"", "is empty"),
        (lambda library: b"<html>", "not a library that Tensorkiln compiled"),
        (lambda library: library[: len(library) // 2], "is cut short"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, complaint):
    library = build_scaler(tmp_path / "model.so", 2)
    library.write_bytes(damage(library.read_bytes()))
    with pytest.raises(RunError, match=complaint):
        tensorkiln.load(library)


def test_a_library_for_another_platform_is_refused(tmp_path):
    with pytest.raises(RunError, match="another platform"):
        tensorkiln.load(build_scaler(tmp_path / "model.so", 2, target=resolve_target("arm64-apple-darwin")))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 host")
def test_a_cpu_that_lacks_a_feature_gets_an_error_that_names_it(tmp_path):
    present = resolve_target().enabled_features
    absent = next(feature for feature in ("sse4a", "avx512fp16") if feature not in present)
    with pytest.raises(RunError, match=f"this CPU lacks .*{absent}"):
        tensorkiln.load(build_scaler(tmp_path / "model.so", 2, target=resolve_target(None, "host", f"+{absent}")))


def test_a_weights_file_is_checked_against_its_library(tmp_path):
    library = build_scaler(tmp_path / "model.so", 2, external_weights=True)
    weights = tmp_path / "model.so.weights"
    own = weights.read_bytes()
    build_scaler(tmp_path / "other.so", 3, external_weights=True)
    for content in ((tmp_path / "other.so.weights").read_bytes(), own[:-1], own + b"\0"):
        weights.write_bytes(content)
        with pytest.raises(RunError, match=r"model\.so\.weights' is cut short, or belongs to another library"):
            tensorkiln.load(library)
    weights.unlink()
    with pytest.raises(RunError, match=r"cannot open the weights file '.*model\.so\.weights'"):
        tensorkiln.load(library)
