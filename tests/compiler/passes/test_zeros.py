import subprocess
import sys

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import random_array, text_model

import tensorkiln


def rectified_product(rows, weights):
    text = f"(float[{rows}, {len(weights)}] x) => (y) {{ r = Relu(x) y = MatMul(r, w) }}"
    return text_model(text, constants={"w": weights})


def with_silent_channels(x, share, axis=-1):
    """Whole channels are negative, and others in some rows only."""
    chosen = np.random.default_rng(0).random(x.shape[axis]) < share
    np.moveaxis(x, axis, 0)[chosen] = -1
    return x


@on_every_vector_unit
@pytest.mark.parametrize(("depth", "columns"), [(32, 20), (96, 200), (1024, 300)])
def test_a_product_is_right_however_many_of_its_steps_are_skipped(unit, depth, columns):
    weights = random_array(depth, columns)
    compiled = compile_for(unit, rectified_product("N", weights))
    assert "llvm.ctpop" in compiled.dumps["llvm"]
    for rows in (0, 1, 7, 50, 301):
        for share in (0, 0.1, 0.6, 1):
            x = with_silent_channels(random_array(rows, depth), share)
            x[rows // 3 : rows // 2] = 1
            assert_outputs(compiled.run(x), [np.maximum(x, 0) @ weights], of_largest=1e-5)


@on_every_vector_unit
@pytest.mark.parametrize(("rows", "columns"), [(49, 5), (23, 29), (13, 128)])
def test_the_short_last_tile_skips_only_its_own_zeros_slab_after_slab(unit, rows, columns):
    weights, x = random_array(2560, columns), with_silent_channels(random_array(rows, 2560), 0.7)
    x[-1, 1::7] = 1
    compiled = compile_for(unit, rectified_product(rows, weights))
    assert_outputs(compiled.run(x), [np.maximum(x, 0) @ weights], of_largest=1e-5)


@on_every_vector_unit
@pytest.mark.parametrize("rows", ["N", 2, 50])
def test_zeros_are_skipped_beside_weights_that_are_widened_in_slabs(unit, rows):
    weights = random_array(1056, 100).astype(np.float16)
    text = f"(float[{rows}, 1056] x) => (y) {{ r = Relu(x) wide = Cast<to=1>(w) y = MatMul(r, wide) }}"
    compiled = compile_for(unit, text_model(text, constants={"w": weights}))
    assert "llvm.ctpop" in compiled.dumps["llvm"]
    for count in (1, 7, 301) if rows == "N" else (rows,):
        x = with_silent_channels(random_array(count, 1056), 0.6)
        assert_outputs(compiled.run(x), [np.maximum(x, 0) @ np.float32(weights)], of_largest=1e-5)


@on_every_vector_unit
@pytest.mark.parametrize("attributes", ["pads=[1, 1, 1, 1], strides=[2, 2]", "dilations=[2, 2]", "group=2"])
def test_a_convolution_skips_within_each_row_of_its_window(unit, attributes):
    weights = random_array(80, 64 // (1 + ("group" in attributes)), 3, 3)
    text = f"(float[2, 64, 15, 13] x) => (y) {{ r = Relu(x) y = Conv<{attributes}>(r, w) }}"
    model, x = text_model(text, constants={"w": weights}), with_silent_channels(random_array(2, 64, 15, 13), 0.5, 1)
    compiled = compile_for(unit, model)
    assert compiled.count("skips_zeros") == 1
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_skipping_changes_no_bit_on_any_number_of_threads(rows):
    model = rectified_product(rows, random_array(512, 640))
    x = with_silent_channels(random_array(rows, 512), 0.5)
    x[0, np.flatnonzero(x.max(0) < 0)[0]] = np.nan
    (plain,) = build(model, "-O1").run([x])
    assert np.isnan(plain[0]).all() and not np.isnan(plain[1:]).any()
    for threads in (1, 2):
        np.testing.assert_array_equal(build(model, threads=threads).run([x])[0], plain)


@pytest.mark.parametrize("weight", [np.inf, -np.inf, np.nan])
def test_zero_times_a_weight_that_is_not_finite_is_still_nan(weight):
    weights = random_array(64, 80)
    weights[5, 7] = weight
    (y,) = build(rectified_product(12, weights)).run([np.full((12, 64), -1, np.float32)])
    assert np.isnan(y[:, 7]).all() and not np.delete(y, 7, 1).any()


def test_doubles_are_skipped_too():
    weights, x = random_array(64, 40).astype(np.float64), with_silent_channels(random_array(20, 64), 0.5)
    model = text_model("(double[20, 64] x) => (y) { r = Relu(x) y = MatMul(r, w) }", constants={"w": weights})
    compiled = compile_for(None, model)
    assert "llvm.ctpop" in compiled.dumps["llvm"]
    assert_outputs(compiled.run(x.astype(np.float64)), [np.maximum(x, 0) @ weights], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_the_longest_lists_fit_the_stack_that_the_manual_asks_for(precision, tmp_path):
    model = rectified_product(252, random_array(4096, 128))
    tensorkiln.compile(model, tmp_path / "model.so", [f"--precision={precision}"])
    script = """
import threading, numpy, tensorkiln
threading.stack_size(320 << 10)
model = tensorkiln.load("model.so", threads=1)
threading.Thread(target=lambda: print(model.run([numpy.ones((252, 4096), "f")])[0].shape)).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "(252, 128)\n"
