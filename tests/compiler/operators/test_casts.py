"""Conversions, bit for bit."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
FLOAT8 = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz)
SMALLER = (ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn)


def cast(x, dtype, **attributes):
    return call("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **attributes)


def assert_exact(calls, expected, form="static"):
    assert_calls_match(calls, form, opset=28, expected=expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_half_rounds_and_saturates_as_in_ml_dtypes():
    wide, numbers = EVERY_HALF.astype(np.float32), EVERY_HALF[~np.isnan(EVERY_HALF)]
    calls = [cast(EVERY_HALF, dtype, saturate=saturate) for saturate in (0, 1) for dtype in FLOAT8]
    expected = [*(wide.astype(dtype) for dtype in FLOAT8), *(numpy_helper.saturate_cast(wide, x) for x in FLOAT8)]
    calls += [cast(numbers, dtype) for dtype in SMALLER]
    assert_exact(calls, expected + [numbers.astype(np.float32).astype(dtype) for dtype in SMALLER])


def test_every_small_float_widens_exactly():
    dtypes = (*FLOAT8, *SMALLER, ml_dtypes.float8_e8m0fnu)
    values = [np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(np.uint8).view(dtype) for dtype in dtypes]
    assert_exact([cast(x, np.float32) for x in values], [x.astype(np.float32) for x in values])


def test_wide_values_round_once():
    """Each is just past a tie of the narrow type, and would become that tie on a way through f32."""
    calls = [
        cast(np.array([1 + 2**-11 + 2**-40]), np.float16),
        cast(np.array([1 + 2**-4 + 2**-40]), ml_dtypes.float8_e4m3fn),
        cast(np.array([2**30 + 2**22 + 1], np.int32), ml_dtypes.bfloat16),
    ]
    rounded = ((1 + 2**-10, np.float16), (1.125, ml_dtypes.float8_e4m3fn), (2**30 + 2**23, ml_dtypes.bfloat16))
    assert_exact(calls, [np.array([value], dtype) for value, dtype in rounded])


def test_powers_of_two_round_in_each_mode():
    x = np.concatenate([np.outer([1, 1.25, 1.5, 1.75], 2.0 ** np.arange(-127, 127, 11)).ravel(), [np.nan]])
    ends, modes = np.array([0, 2.0**-130, 2.0**130, np.inf]), ("up", "down", "nearest")
    calls = [cast(x, ml_dtypes.float8_e8m0fnu, round_mode=mode) for mode in modes]
    calls += [cast(ends, ml_dtypes.float8_e8m0fnu, saturate=saturate) for saturate in (1, 0)]
    expected = [numpy_helper.to_float8e8m0(x, round_mode=mode) for mode in modes]
    expected += [np.array(bits, np.uint8).view(ml_dtypes.float8_e8m0fnu) for bits in ([0, 0, 254, 254], [255] * 4)]
    assert_exact(calls, expected)


@pytest.mark.parametrize("form", ["static", "run-time"])
def test_integers_wrap_and_floats_truncate(form):
    whole, real = [200, -129, 2**40 + 9, -1, 0], [2.9, -2.9, 0.5, -0.0]
    dtypes = (np.int8, np.uint16, np.uint64, ml_dtypes.int4, ml_dtypes.uint2, bool)
    calls = [*(cast(whole, dtype) for dtype in dtypes), *(cast(real, dtype) for dtype in (np.int8, np.int64, bool))]
    wrapped = ([-56, 127, 9, -1, 0], [200, 65407, 9, 65535, 0], [200, 2**64 - 129, 2**40 + 9, 2**64 - 1, 0])
    wrapped += ([-8, -1, -7, -1, 0], [0, 3, 1, 3, 0], [1, 1, 1, 1, 0])
    expected = [np.array(values, dtype) for values, dtype in zip(wrapped, dtypes, strict=True)]
    assert_exact(calls, expected + [np.array(real).astype(dtype) for dtype in (np.int8, np.int64, bool)], form)


def test_text_saturates_like_a_number():
    text = np.array(["1000", "-inf"], object)
    assert_exact([cast(text, ml_dtypes.float8_e4m3fn)], [np.array([448, -448], ml_dtypes.float8_e4m3fn)])
    assert_run_fails(cast(np.array(["1", "one"], object), np.float32), "position 1")


def test_bits_are_kept_between_types_of_one_width():
    pairs = [
        (np.array([-8, -1, 7], ml_dtypes.int4), ml_dtypes.uint4),
        (np.array([1 + 2j], np.complex64), np.int64),
        (np.array([1.5, -2], np.float16), ml_dtypes.bfloat16),
        (np.array([0, 1], np.int8), bool),
    ]
    calls = [call("BitCast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))) for x, dtype in pairs]
    assert_exact(calls, [x.view(dtype) for x, dtype in pairs])


def test_impossible_conversions_are_refused():
    assert_refused(call("BitCast", np.ones(1, np.int8), to=TensorProto.INT4), "cannot be read as int4", opset=28)
    assert_refused(call("Cast", np.ones(1), to=TensorProto.COMPLEX64), "complex")
    assert_refused(call("Cast", np.ones(1), to=99), "99")
