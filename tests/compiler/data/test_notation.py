import ml_dtypes
import numpy as np
import pytest
from tests.support.compiling import assert_outputs

from tensorkiln.data.notation import format_value, parse_value, write_file
from tensorkiln.data.values import DataError
from tensorkiln.ir.types import BF16, F32, STRING, UINT8, DeclaredTensorType, SequenceType, UnknownType


def tensor(dtype, *shape):
    return DeclaredTensorType(dtype, shape)


@pytest.mark.parametrize(
    ("text", "type", "value"),
    [
        ("2x2xf32=1 2 3 4", UnknownType(), np.float32([[1, 2], [3, 4]])),
        ("2x2xF32=[1, 2][3, -inf]", UnknownType(), np.float32([[1, 2], [3, -np.inf]])),
        ("3xi64=7", UnknownType(), np.int64([7, 7, 7])),
        ("2xf16", UnknownType(), np.float16([0, 0])),
        ("2xi8=255,1", tensor(UINT8, 2), np.uint8([255, 1])),
        ("2xi1=true 0", UnknownType(), np.array([True, False])),
        ("0x3xfloat32", UnknownType(), np.zeros((0, 3), np.float32)),
        ("1.5", tensor(F32), np.array(1.5, np.float32)),
        ("nan", tensor(F32), np.array(np.nan, np.float32)),
        ("2xstring=a 'b c'", UnknownType(), np.array(["a", "b c"], object)),
    ],
)
def test_values_are_written_as_iree_writes_them(tmp_path, text, type, value):
    assert_outputs([parse_value(text, type, tmp_path)], [value], rtol=0, atol=0)
    assert_outputs([parse_value(format_value(value, 99), type, tmp_path)], [value], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("2x3xf32=1 2", "needs 6 elements or one, but 2"),
        ("2xf33=1", "not an element type"),
        ("2xi8=300", "between -128 and 127"),
        ("2xi32=1.5", "cannot read the elements as int32"),
        ("99999x99999x99999xf32", "too large"),
        ("1 2 3", "write a value as"),
        ("@missing.npy", "No such file"),
        ("4xf32=@short.bin", "has 3 bytes"),
        ("@short.bin", "the shape is not fixed"),
    ],
)
def test_a_wrong_value_says_why(tmp_path, text, phrase):
    (tmp_path / "short.bin").write_bytes(b"abc")
    with pytest.raises(DataError, match=phrase):
        parse_value(text, tensor(F32, "N"), tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "type"),
    [
        *((name, np.array([1, 2], ml_dtypes.bfloat16), tensor(BF16, 2)) for name in ("v.npy", "v.pb", "v.bin")),
        ("v.npy", np.array(["a", "é"], object), tensor(STRING, 2)),
        ("v.pb", [np.float32([1]), np.float32([2, 3])], SequenceType(tensor(F32, None))),
    ],
)
def test_a_saved_value_reads_back(tmp_path, name, value, type):
    write_file(tmp_path / name, value, type)
    assert_outputs([parse_value(f"@{name}", type, tmp_path)], [value])
