"""Convolutions and pools."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, model_of
from tests.support.compiling import REFERENCE, assert_outputs, build
from tests.support.models import random_array

X = random_array(2, 6, 7, 9)
static_and_dynamic = pytest.mark.parametrize("form", ["static", "dynamic"])


def weights(*shape):
    return random_array(*shape).tolist()


@static_and_dynamic
def test_transposed_convolutions_take_any_geometry(form):
    calls = [
        call("ConvTranspose", X, weights(6, 5, 2, 2), weights(5), strides=[2, 2]),
        call("ConvTranspose", X, weights(6, 2, 4, 3), strides=[2, 1], pads=[3, 0, 1, 4], dilations=[1, 2], group=3),
        call("ConvTranspose", X, weights(6, 3, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1], group=2),
        call("ConvTranspose", X, weights(6, 2, 3, 4), strides=[4, 3], dilations=[6, 2], pads=[2, 0, 0, 1]),
        call("ConvTranspose", X, weights(6, 2, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
        call("ConvTranspose", X[:, :, 0], weights(6, 1, 1), strides=[3], group=6),
    ]
    assert_calls_match(calls, form, atol=1e-4)


@static_and_dynamic
def test_convolutions_pad_themselves(form):
    calls = [
        call("Conv", X, weights(4, 3, 2, 4), weights(4), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
        call("Conv", X, weights(3, 6, 3, 2), dilations=[2, 3], auto_pad="SAME_UPPER"),
        call("Conv", X[:0], weights(3, 6, 3, 2)),
    ]
    assert_calls_match(calls, form, oracle=REFERENCE, atol=1e-4)


@pytest.mark.parametrize("form", ["static", "run-time"])
def test_blocks_and_offsets(form):
    offsets, mask = 2 * random_array(2, 24, 4, 7), random_array(2, 12, 4, 7)
    geometry = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]}
    calls = [
        call("DeformConv", X, weights(6, 2, 3, 2), offsets, weights(6), mask, group=3, offset_group=2, **geometry),
        call("Col2Im", random_array(2, 12, 28), [7, 9], [3, 2], **geometry),
    ]
    assert_calls_match(calls, form, atol=1e-4)


@static_and_dynamic
def test_pools_overhang_in_ceil_mode(form):
    geometry = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 1, 2, 1], "ceil_mode": 1}
    calls = [
        call("MaxPool", X, outputs=2, storage_order=1, **geometry),
        call("MaxPool", random_array(1, 2, 9, dtype=np.int8) // 64, outputs=2, kernel_shape=[3], dilations=[2]),
        call("AveragePool", X, **geometry),
        call(
            "AveragePool", X, kernel_shape=[3, 4], strides=[2, 3], pads=[0, 1, 1, 0], ceil_mode=1, count_include_pad=1
        ),
        call("AveragePool", X, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
        call("LpPool", X, p=3, **geometry),
        call("GlobalLpPool", X),
        call("GlobalMaxPool", X),
    ]
    assert_calls_match(calls, form, opset=21)


@static_and_dynamic
def test_wide_windows_that_overlap_give_their_maximum(form):
    image = random_array(2, 5, 23, 30)
    calls = [
        call("MaxPool", image, kernel_shape=[13, 13], pads=[6] * 4),
        call("MaxPool", image, outputs=2, kernel_shape=[5, 4], auto_pad="SAME_LOWER"),
        call("MaxPool", image, kernel_shape=[8, 9], strides=[2, 2], dilations=[2, 1], pads=[3, 0, 1, 4], ceil_mode=1),
        call("MaxPool", random_array(1, 3, 6, 7, 8, dtype=np.int8), kernel_shape=[4, 5, 4], pads=[1, 2, 3, 3, 2, 1]),
    ]
    assert_calls_match(calls, form, rtol=0, atol=0)


@static_and_dynamic
@pytest.mark.parametrize("opset", [18, 22])
def test_a_window_taller_than_its_input_has_a_place_if_a_stride_covers_the_excess(form, opset):
    calls = [
        call(op, X, kernel_shape=[height, 2], strides=[3, 2], **options)
        for height in (9, 10, 12)
        for op, options in [("MaxPool", {"outputs": 2}), ("AveragePool", {"count_include_pad": 1})]
    ]
    calls += [call(op, X, kernel_shape=[9, 10], strides=[2, 2], pads=[1, 0, 0, 0]) for op in ("AveragePool", "LpPool")]
    assert_calls_match(calls, form, opset=opset)


@static_and_dynamic
def test_windows_far_wider_than_the_image(form):
    geometries = [
        {"kernel_shape": [1280, 50], "strides": [1280, 45], "ceil_mode": 1},
        {"kernel_shape": [41, 64], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [40, 70], "strides": [2, 35], "pads": [39, 69, 39, 40]},
        {"kernel_shape": [35, 40], "strides": [1, 90], "pads": [34, 3, 33, 0], "dilations": [2, 1]},
    ]
    kinds = [
        ("MaxPool", {"outputs": 2}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ]
    assert_calls_match([call(op, X, **each, **options) for each in geometries for op, options in kinds], form, opset=22)


@static_and_dynamic
@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_a_pool_costs_what_its_image_holds(form, level):
    """No run could visit the 2^60 taps of these windows, nor store their padding."""
    wide = {"kernel_shape": [2**30] * 2, "strides": [2**30] * 2}
    calls = [call("MaxPool", X, auto_pad="SAME_UPPER", **wide), call("AveragePool", X, ceil_mode=1, **wide)]
    calls += [call("MaxPool", X, kernel_shape=[2**30 + 1] * 2, pads=[2**29] * 4)]
    model, inputs = model_of(calls, form)
    highest, mean = X.max((2, 3), keepdims=True), X.mean((2, 3), keepdims=True)
    assert_outputs(build(model, level).run(inputs), [highest, mean, np.broadcast_to(highest, X.shape)])


def test_max_pool_points_at_a_nan_and_never_at_padding():
    x = np.array([[[-np.inf, -np.inf, 1, np.nan]]], np.float32)
    expected = [np.array([[[-np.inf, 1, np.nan]]], np.float32), np.array([[[0, 2, 3]]])]
    pool = call("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2], pads=[1, 1])
    assert_calls_match([pool], "static", expected=expected)


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (call("Conv", X, weights(2, 5, 1, 1)), "6 channels, not 5"),
        (call("MaxPool", X, kernel_shape=[9, 2]), "does not fit"),
        (call("MaxUnpool", X[:1, :1, 0, :2], [[[0, 4]]], kernel_shape=[2], strides=[2]), "index 4"),
    ],
)
def test_sizes_that_do_not_suit_are_errors(entry, phrase):
    assert_refused(entry, phrase)
    assert_run_fails(entry, phrase)


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (call("Conv", X, weights(2, 6, 1)), "does not suit"),
        (call("ConvTranspose", X, weights(6, 1, 2, 2), strides=[0, 1]), "strides must be"),
        (call("AveragePool", X, kernel_shape=[2, 2], auto_pad="SAME"), "auto_pad"),
    ],
)
def test_bad_attributes_are_refused(entry, phrase):
    assert_refused(entry, phrase)
