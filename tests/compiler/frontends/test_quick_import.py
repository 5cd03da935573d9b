import subprocess
import sys

import onnx
import pytest
from tests.support.models import random_array, text_model

from tensorkiln.frontends.onnx.tensors import _field_of
from tensorkiln.ir.types import DTYPE_FROM_ONNX, STRING

SCRIPT = """
import sys, tensorkiln
tensorkiln.compile(sys.argv[1], sys.argv[1] + ".so")
print("ml_dtypes" in sys.modules)
import ml_dtypes, onnx
assert onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16) == ml_dtypes.bfloat16
assert ml_dtypes.__file__ and onnx.numpy_helper.ml_dtypes.int4 is ml_dtypes.int4
"""


@pytest.mark.parametrize(("through", "is_imported"), [("FLOAT", False), ("FLOAT16", False), ("BFLOAT16", True)])
def test_ml_dtypes_is_imported_only_for_a_model_that_needs_it(tmp_path, through, is_imported):
    text = f"""(float[4, 64] x) => (y) <float[1] half = {{0.5}}> {{
        p = MatMul(x, w) q = Mul(p, half) n = Cast<to={getattr(onnx.TensorProto, through)}>(q) y = Cast<to=1>(n) }}"""
    onnx.save(text_model(text, constants={"w": random_array(64, 80)}), tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "model.onnx"], text=True)
    assert printed.strip() == str(is_imported)


def test_types_agree_with_onnx_on_their_field_and_their_numpy_type():
    for number, dtype in DTYPE_FROM_ONNX.items():
        assert dtype.numpy == onnx.helper.tensor_dtype_to_np_dtype(number) and dtype.numpy.name == dtype.numpy_name
        assert dtype is STRING or _field_of(dtype) == onnx.helper.tensor_dtype_to_field(number)
