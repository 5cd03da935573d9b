import numpy as np
import pytest
from tests.compiler.primitives.harness import compile_primitives

from tensorkiln.ir.types import DTYPE_FROM_ONNX, F8E8M0, F32, F64

SMALL_FLOATS = [dtype for dtype in DTYPE_FROM_ONNX.values() if dtype.is_float and dtype.is_storage_only]


def every_value(dtype):
    return np.arange(1 << dtype.bits).astype(f"u{dtype.size}").view(dtype.numpy)


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_every_small_float_widens_exactly(cpu):
    inputs = [every_value(dtype) for dtype in SMALL_FLOATS]
    outputs = compile_primitives(lambda *tensors: [x.cast(F32) for x in tensors], inputs, cpu=cpu).run(inputs)
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, x.astype(np.float32), str(x.dtype))


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_narrowing_rounds_to_nearest_even_at_and_around_every_tie(cpu):
    dtypes, inputs = [dtype for dtype in SMALL_FLOATS if dtype is not F8E8M0], []
    for dtype in dtypes:
        values = np.unique(every_value(dtype).astype(np.float64))
        values = values[np.isfinite(values)]
        ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
        beyond = [values[-1] * 1.001, 3e38, np.inf, -np.inf]
        inputs.append(
            np.concatenate([values, ties, np.nextafter(ties, 9e9), np.nextafter(ties, -9e9), beyond], dtype=np.float32)
        )
    model = compile_primitives(
        lambda *tensors: [x.cast(to) for x, to in zip(tensors, dtypes, strict=True)], inputs, cpu=cpu
    )
    for dtype, x, y in zip(dtypes, inputs, model.run(inputs), strict=True):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(y.astype(np.float32), x.astype(dtype.numpy).astype(np.float32), str(dtype))


def test_a_double_is_rounded_once():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11 - 2**-40], F64.numpy)
    (y,) = compile_primitives(lambda x: [x.cast(DTYPE_FROM_ONNX[10])], [x]).run([x])
    assert y.tolist() == [1 + 2**-10, 1]
