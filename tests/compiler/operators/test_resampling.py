"""Resize, GridSample and the pools over regions."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, in_every_form, model_of
from tests.support.compiling import REFERENCE, assert_matches_oracle
from tests.support.models import random_array

X = random_array(2, 3, 7, 10)


def resize(x, roi=None, scales=None, sizes=None, *, positions="half_pixel", **attributes):
    return call("Resize", x, roi, scales, sizes, coordinate_transformation_mode=positions, **attributes)


@in_every_form
def test_resize_works_on_any_axis(form):
    crop = {"positions": "tf_crop_and_resize", "extrapolation_value": 7.0}
    calls = [
        resize(X, scales=[2.0, 0.7, 1.0, 2.0], mode="nearest", positions="asymmetric", nearest_mode="floor"),
        resize(X, sizes=[1, 25], axes=[1, -1], mode="linear", positions="pytorch_half_pixel"),
        resize(X, scales=[0.35], axes=[3], mode="cubic", antialias=1, exclude_outside=1),
        resize(X, sizes=[4, 4], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger", antialias=1),
        resize(X, [-0.4, 0.9], sizes=[5], axes=[2], mode="linear", **crop),
        resize(random_array(3, 9, dtype=np.uint8), scales=[2.0], axes=[1], mode="cubic"),
        resize(X, scales=[0.1], axes=[2], mode="linear", positions="half_pixel_symmetric"),
    ]
    assert_calls_match(calls, form, oracle=REFERENCE)


def test_opset_10_rounds_by_the_direction():
    calls = [call("Resize", X, [1.0, 1.0, 0.6, 2.5]), call("Resize", X, [1.0, 1.0, 2.0, 0.5], mode="linear")]
    assert_calls_match(calls, "dynamic", opset=10)


@in_every_form
@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10), ("Resize", 19)])
def test_a_scale_just_under_a_ratio_gives_onnx_runtimes_size(form, op, opset):
    """In f32, 25/13 of 13 is 25 and 0.7 of 10 is 7, but 30/29 of 29 is 29, and so a copy."""
    sizes = [(13, 25), (29, 30)] + [(10, 7), (16385, 16385 * 16383 / 16384)] * (opset > 9)
    calls = [
        call(op, random_array(1, 1, 2, old), *[None] * (opset > 10), [1, 1, 1, new / old], mode=mode)
        for old, new in sizes
        for mode in ["nearest", "linear"][: 1 + (old < 100)]
    ]
    assert_calls_match(calls, form, opset=opset)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("positions", ["half_pixel", "asymmetric"])
def test_nearest_pixels_on_a_tie_are_onnx_runtimes(positions, rounding):
    model, _ = model_of([resize(X[0, 0], scales=[1.0, 1.0], positions=positions, nearest_mode=rounding)], "run-time")
    ratios = [(old, new) for old in (3, 7, 14, 20, 23, 29) for new in (1, 6, 11, 14, 19, 30, 38)]
    assert_matches_oracle(model, *([random_array(2, old), np.float32([1, new / old])] for old, new in ratios))


def test_an_axis_left_alone_at_run_time_does_not_spread_infinity():
    x = np.array([[1, 3], [np.inf, np.inf]], np.float32)
    expected = [np.array([[2], [np.inf]], np.float32)]
    assert_calls_match([resize(x, scales=[1.0, 0.5], mode="linear")], "run-time", expected=expected)


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (resize(X, scales=[float("nan")], axes=[2]), "positive number"),
        (resize(X, scales=[1e30], axes=[2]), "no memory can hold"),
        (resize(X, sizes=[-2], axes=[2]), "negative"),
    ],
)
def test_impossible_sizes_are_errors(entry, phrase):
    assert_refused(entry, phrase)
    assert_run_fails(entry, phrase)


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_grids_reach_far_outside_the_image(form):
    grid = 2 * random_array(2, 4, 5, 2)
    calls = [
        call("GridSample", X, grid, mode="nearest", padding_mode="reflection"),
        call("GridSample", X, grid, mode="linear", padding_mode="border", align_corners=1),
        call("GridSample", X, grid, mode="cubic", padding_mode="reflection", align_corners=1),
        call("GridSample", X[:, None], random_array(2, 2, 3, 2, 3)),
        call("AffineGrid", random_array(2, 2, 3), [2, 1, 4, 3]),
    ]
    assert_calls_match(calls, form, opset=20, atol=1e-4)


def test_a_grid_that_is_not_finite_reads_the_padding():
    grid = np.array([[[[np.nan, 0], [0, np.inf], [-1e30, 0]]]], np.float32)
    assert_calls_match([call("GridSample", X[:1], grid)], "static", expected=[np.zeros((1, 3, 1, 3), np.float32)])


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_regions_may_leave_the_image(form):
    x, images = random_array(2, 19, 7, 10), np.array([1, 0, 1, 0])
    rois = np.array([[1, 1, 16, 9], [-150, -90, 180, 70], [5, 5, 5, 5], [60, 60, 90, 90]], np.float32)
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    calls = [
        call("RoiAlign", x, rois, images, **bins),
        call("RoiAlign", x, rois, images, mode="max", coordinate_transformation_mode="output_half_pixel", **bins),
        call("RoiAlign", x, rois[:0], images[:0], sampling_ratio=2, **bins),
        call("MaxRoiPool", x, np.c_[images, rois].astype(np.float32), pooled_shape=[2, 3], spatial_scale=0.5),
    ]
    assert_calls_match(calls, form, opset=21)


def test_a_huge_region_costs_no_more_than_its_image():
    rois = np.array([[-1e15, -1e15, 1e15, 1e15]], np.float32)
    expected = [np.zeros((1, 3, 1, 1), np.float32)]
    assert_calls_match([call("RoiAlign", X, rois, [0])], "static", expected=expected)
    assert_run_fails(call("RoiAlign", X, rois, [2]), "batch index 2")


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_a_picture_shrinks_to_a_thumbnail(form):
    calls = [
        resize(random_array(2, 3, 17, 23), sizes=[2, 3, 4, 5], mode="cubic", exclude_outside=1),
        resize(random_array(1, 17, 23, 3), sizes=[1, 8, 1, 3], mode="linear", positions="align_corners"),
    ]
    assert_calls_match(calls, form, oracle=REFERENCE)
