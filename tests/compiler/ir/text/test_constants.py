import ml_dtypes
import numpy as np
import pytest
from tests.support.mlir import assert_round_trips, parse, parse_error

from tensorkiln.diagnostics import Outcome
from tensorkiln.ir.text import print_module


def holding(constant, blob=None):
    resources = f'{{-# dialect_resources: {{ builtin: {{ blob: "{blob}" }} }} #-}}' if blob else ""
    return f'\n"demo.op"() {{value = {constant}}} : () -> ()\n{resources}'


@pytest.mark.parametrize(
    ("constant", "blob", "expected"),
    [
        ("dense<[[1, -2], [0x10, 4]]> : tensor<2x2xsi16>", None, np.array([[1, -2], [16, 4]], np.int16)),
        ("dense<255> : tensor<2xi8>", None, np.array([-1, -1], np.int8)),
        ("dense<18446744073709551615> : tensor<ui64>", None, np.array(2**64 - 1, np.uint64)),
        ("dense<[true, 0, 1]> : vector<3xi1>", None, np.array([True, False, True])),
        ("dense<[-8, 7]> : tensor<2xsi4>", None, np.array([-8, 7], ml_dtypes.int4)),
        ("dense<0xFF800000> : tensor<f32>", None, np.array(-np.inf, np.float32)),
        ("dense<[0x7F800001, -0.0]> : tensor<2xf32>", None, np.array([0x7F800001, 1 << 31], "u4").view("f4")),
        ("dense<[1.5, // why\n 2.e0]> : tensor<2xbf16>", None, np.array([1.5, 2], ml_dtypes.bfloat16)),
        ("dense<(1.0, -2.0)> : tensor<2xcomplex<f64>>", None, np.array([1 - 2j] * 2)),
        ("dense<[(1, -2)]> : tensor<1xcomplex<i16>>", None, np.array([1, -2], np.int16).view("V4")),
        ("dense<> : tensor<0x3xf32>", None, np.zeros((0, 3), np.float32)),
        ("dense<[[], []]> : tensor<2x0xf32>", None, np.zeros((2, 0), np.float32)),
        ('dense<"0x01000200"> : tensor<2xui16>', None, np.array([1, 2], np.uint16)),
        ('dense<"0x0000803F"> : tensor<3xf32>', None, np.ones(3, np.float32)),
        ('dense<"0x0501"> : tensor<9xi1>', None, np.array([1, 0, 1, 0, 0, 0, 0, 0, 1], bool)),
        ('dense<"0x010001"> : tensor<3xi1>', None, np.array([1, 0, 1], bool)),
        ('dense<"0xFF07"> : tensor<2xsi4>', None, np.array([-1, 7], ml_dtypes.int4)),
        ("dense_resource<blob> : tensor<si8>", "0x08000000FE", np.array(-2, np.int8)),
        ("dense_resource<blob> : tensor<1x2xf16>", "0x02000000003C00C0", np.array([[1, -2]], np.float16)),
        ("dense_resource<blob> : tensor<3xui4>", "0x080000002103", np.array([1, 2, 3], ml_dtypes.uint4)),
        ("dense_resource<blob> : tensor<complex<f32>>", "0x080000000000803F00000040", np.array(1 + 2j, np.complex64)),
        ("sparse<[[0, 1], [1, 0]], [5, 6]> : tensor<2x2xsi32>", None, np.array([[0, 5], [6, 0]], np.int32)),
        ("sparse<[0, 2], 1.5> : tensor<3xf64>", None, np.array([1.5, 0, 1.5])),
        ("sparse<1, 7> : tensor<2x2xsi8>", None, np.array([[0, 0], [0, 7]], np.int8)),
        ("sparse<[[]], [7]> : tensor<si8>", None, np.array(7, np.int8)),
        ("sparse<> : tensor<2xf32>", None, np.zeros(2, np.float32)),
        ('sparse<[[1]], "0x0000803F"> : tensor<2xf32>', None, np.array([0, 1], np.float32)),
        ("sparse<[[1]], [(1.0, 2.0)]> : tensor<3xcomplex<f32>>", None, np.array([0, 1 + 2j, 0], np.complex64)),
    ],
)
def test_every_spelling_gives_its_array(constant, blob, expected):
    module = parse(holding(constant, blob), allow_unregistered=True)
    printed = print_module(module, weights=True)
    for parsed in (module, parse(printed, allow_unregistered=True)):
        array = parsed.body.operations[0].attributes["value"].read()
        assert (array.dtype, array.shape, array.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    assert_round_trips(printed, weights=True)


@pytest.mark.parametrize(
    ("constant", "blob", "words"),
    [
        ("dense<[1, 2]> : tensor<3xi32>", None, "([2]) does not match type ([3])"),
        ("dense<[[1], [2, 3]]> : tensor<2x2xi32>", None, "not all of one length"),
        ("dense<[1, [2]]> : tensor<2x1xi32>", None, "ranks are not consistent"),
        ("dense<[1, 2,]> : tensor<2xi32>", None, "found ']'"),
        ("dense<128> : tensor<si8>", None, "128 is out of range for 'si8'"),
        ("dense<-1> : tensor<ui8>", None, "-1 is out of range"),
        ("dense<1.5> : tensor<i8>", None, "expected an integer"),
        ("dense<inf> : tensor<f32>", None, "found 'inf'"),
        ("dense<0x1FFFF> : tensor<f16>", None, "out of range for 'f16'"),
        ("dense<1.0> : tensor<complex<f32>>", None, "written as (real, imaginary)"),
        ("dense<1> : tensor<?xi32>", None, "static shape"),
        ("dense<> : tensor<2xi32>", None, "does not match"),
        ('dense<"0x0100"> : tensor<2xi32>', None, "holds 2 bytes, but 'tensor<2xi32>' needs 8"),
        ('dense<"0x1"> : tensor<i8>', None, "hex digits"),
        ("sparse<[[2]], [1]> : tensor<2xi32>", None, "index=[2]"),
        ("sparse<[[0], [1]], [1]> : tensor<2xi32>", None, "does not match"),
        ("dense_resource<blob> : tensor<2xf32>", "0x080000000000803F", "holds 4 bytes, but 'tensor<2xf32>' needs 8"),
        ("dense_resource<blob> : tensor<f32>", "0x0000803F", "must start with its alignment"),
        ("dense_resource<other> : tensor<si8>", "0x0800000001", "'other' is not in the file"),
    ],
)
def test_a_wrong_constant_is_a_located_error(constant, blob, words):
    error = parse_error(holding(constant, blob), allow_unregistered=True)
    (found,) = error.diagnostics
    assert (error.outcome, found.location.line) == (Outcome.INVALID, 2)
    assert words in found.message


def test_a_huge_splat_takes_no_memory():
    text = print_module(
        parse(holding("dense<1.0> : tensor<1000000x1000000xf32>"), allow_unregistered=True), weights=True
    )
    assert "dense<1.000000e+00> : tensor<1000000x1000000xf32>" in text


def test_a_scalar_nan_keeps_its_bits():
    assert "0x7F800001 : f32" in print_module(parse(holding("0x7F800001 : f32"), allow_unregistered=True))
