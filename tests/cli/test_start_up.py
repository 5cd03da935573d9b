"""A command imports only what its model needs."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from tests.support.models import random_array, text_model

import tensorkiln

NARROW_TYPES = "ml_dtypes._ml_dtypes_ext"


def imported_by_compiling(model, folder, *flags):
    onnx.save(model, folder / "model.onnx")
    command = [sys.executable, "-m", "tensorkiln_cli", "compile", "model.onnx", "-o", "model.so", *flags]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}


@pytest.mark.parametrize("through", ["FLOAT", "FLOAT16"])
def test_a_plain_model_needs_no_narrow_types_no_mlir_and_no_validation(tmp_path, through):
    text = f"""(float[4, 64] x) => (y) <float[1] half = {{0.5}}> {{
        p = MatMul(x, w) q = Mul(p, half) n = Cast<to={getattr(onnx.TensorProto, through)}>(q) y = Cast<to=1>(n) }}"""
    imported = imported_by_compiling(text_model(text, constants={"w": random_array(64, 80)}), tmp_path)
    assert "tensorkiln.pipeline" in imported
    assert imported.isdisjoint((NARROW_TYPES, "tensorkiln.ir.text", "tensorkiln.triage.validation", "jinja2"))
    assert "tensorkiln.operators.microsoft.schemas" not in imported


def test_narrow_types_load_for_the_weights_that_pass_through_one(tmp_path):
    rounded = " ".join(f"n{w} = Cast<to=16>({w}) r{w} = Cast<to=1>(n{w})" for w in "vw")
    weights = {"v": random_array(1024, 1024), "w": random_array(1024, 1024) * 3}
    text = f"(float[1, 1024] x) => (y, z) {{ {rounded} y = MatMul(x, rv) z = MatMul(x, rw) }}"
    assert NARROW_TYPES in imported_by_compiling(text_model(text, constants=weights), tmp_path)
    rows = tensorkiln.load(tmp_path / "model.so").run([np.eye(1, 1024, dtype=np.float32)])
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    for row, weight in zip(rows, weights.values(), strict=True):
        np.testing.assert_array_equal(row, weight[:1].astype(bfloat16).astype(np.float32))
