"""No bit of a library depends on the BLAS under NumPy, or on its threads."""

import os
import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest
from tests.support.models import random_array, text_model
from tests.support.narrowing import write_data_sets

from tensorkiln.precision.exact_sums import cholesky, shortened


@pytest.mark.parametrize(("dtype", "kept"), [(np.float32, 2**-11), (np.float64, 2**-26)])
def test_products_of_shortened_columns_are_the_same_in_any_order(dtype, kept):
    random = np.random.default_rng(0)
    x = (random.normal(1, 1, (512, 40)) * 10.0 ** random.integers(-9, 9, 40)).astype(dtype)
    x[:, 0], x[:, 1] = 0, 1 / np.sqrt(512.01)
    short = shortened(x)
    shuffled = random.permutation(short)
    assert short.dtype == dtype
    assert (np.abs(short - x) <= kept * np.linalg.norm(x, axis=0)).all()
    np.testing.assert_array_equal(short.T @ short, sum(np.outer(row, row) for row in shuffled))


@pytest.mark.parametrize("size", [1, 32, 33, 150])
def test_the_factor_of_a_badly_scaled_matrix_is_lapacks(size):
    x = np.random.default_rng(size).normal(1, 1, (2 * size, size)) * np.logspace(-8, 8, size)
    norms = np.linalg.norm(x, axis=0)
    np.testing.assert_allclose(cholesky(x.T @ x) / norms, np.linalg.cholesky(x.T @ x).T / norms, rtol=0, atol=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels that it names are for x86-64")
@pytest.mark.parametrize("flag", ["--precision=f32", "--precision=int4", "--max-error=0.05"])
def test_another_blas_gives_the_same_library(tmp_path, flag):
    text = """(float[1, 64, 24, 24] x) => (y) { a = Conv<pads=[1, 1, 1, 1]>(x, filters) r = Relu(a)
        d = Conv<group=64, pads=[1, 1, 1, 1]>(r, taps) t = Transpose<perm=[0, 2, 3, 1]>(d) y = MatMul(t, w) }"""
    shapes = {"filters": (64, 64, 3, 3), "taps": (64, 1, 3, 3), "w": (64, 96)}
    onnx.save(text_model(text, constants={x: random_array(*shape) for x, shape in shapes.items()}), tmp_path / "m.onnx")
    samples = write_data_sets(tmp_path / "samples", [random_array(1, 64, 24, 24, seed=at) for at in range(4)])
    flags = [flag, "--target-cpu=x86-64-v3", *[f"--calibration-data={samples}"] * ("f32" not in flag)]
    script = "import sys, tensorkiln; tensorkiln.compile('m.onnx', sys.argv[1], sys.argv[2:])"
    for kernels, threads in (("Nehalem", "1"), ("Haswell", "2")):
        environment = os.environ | {"OPENBLAS_CORETYPE": kernels, "OPENBLAS_NUM_THREADS": threads}
        subprocess.run([sys.executable, "-c", script, kernels, *flags], env=environment, cwd=tmp_path, check=True)
    is_same = (tmp_path / "Nehalem").read_bytes() == (tmp_path / "Haswell").read_bytes()
    assert is_same
