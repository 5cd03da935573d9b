"""The files of ../shared/cases/awkward that could take unbounded time, memory or stack."""

import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build, rejection_of
from tests.support.models import random_array

import tensorkiln
from tensorkiln.diagnostics import Outcome

CASES = Path(__file__).resolve().parents[2] / "shared/cases/awkward"


@pytest.mark.parametrize(
    ("name", "inputs", "most_bytes"),
    [
        ("concat_600_open_sizes", [random_array(at % 5, seed=at) for at in range(600)], 400 << 10),
        ("folded_chain_2000", [random_array(128, 128)], 10 << 20),
    ],
)
def test_a_long_model_gives_a_small_library(tmp_path, name, inputs, most_bytes):
    tensorkiln.compile(CASES / f"{name}.onnx", tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < most_bytes
    expected = ONNX_RUNTIME.run(onnx.load(CASES / f"{name}.onnx"), inputs)
    assert_outputs(tensorkiln.load(tmp_path / "model.so").run(inputs), expected)


def test_the_doubled_constant_is_a_limit():
    assert rejection_of(CASES / "doubled_constant.onnx").outcome is Outcome.LIMIT


def test_the_endless_loop_stops():
    model, cancellation = build(CASES / "endless_loop.onnx"), tensorkiln.Cancellation()
    threading.Timer(0.1, cancellation.cancel).start()
    with pytest.raises(tensorkiln.RunCancelledError):
        model.run([np.ones(1, np.float32)], cancellation)


def test_the_deep_recursion_names_its_line():
    with pytest.raises(tensorkiln.RunError, match=r"deep_recursion\.mlir:\d+.*calls nest"):
        build(CASES / "deep_recursion.mlir").run([2000, np.ones(256, np.float32)])


def test_the_range_has_four_elements():
    bounds = (-(2**63), 2**63 - 1, 2**62)
    assert build(CASES / "range_overflow.onnx").run(bounds)[0].tolist() == list(range(*bounds))


def test_the_zip_compiles():
    assert build(CASES / "utf8_names_unflagged.zip").output_names
