"""Normalisations, in their older forms and on awkward data."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call
from tests.support.compiling import REFERENCE, build
from tests.support.models import random_array, text_model

X = random_array(2, 6, 3, 7)


def _positive(count, *shape):
    return [abs(random_array(*shape, seed=seed)) + 0.5 for seed in range(count)]


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_each_normalisation_matches(form):
    calls = [
        call("LayerNormalization", X, *_positive(2, 3, 7), axis=2, outputs=3),
        call("LayerNormalization", X.astype(np.float16), _positive(1, 7)[0].astype(np.float16)),
        call("RMSNormalization", X, *_positive(1, 7)),
        call("InstanceNormalization", X, *_positive(2, 6)),
        call("GroupNormalization", X, *_positive(2, 6), num_groups=2),
        call("BatchNormalization", X, *_positive(4, 6)),
        call("BatchNormalization", X[0, 0, 0], *_positive(4, 1)),
        call("MeanVarianceNormalization", X),
        call("LpNormalization", X * (X > 1), axis=1),
        call("LRN", X, size=5, alpha=0.5),
        call("LRN", X, size=3, alpha=0.5, beta=0.6),
    ]
    assert_calls_match(calls, form, rtol=2e-3)


def test_a_response_window_may_be_even_or_wider_than_the_channels():
    calls = [
        call("LRN", X, size=4, alpha=0.5),
        call("LRN", X, size=10**12, alpha=1e12),
        call("LRN", X, size=1, bias=0.0),
    ]
    assert_calls_match(calls, "dynamic", oracle=REFERENCE)


def test_old_batch_normalisation_may_have_statistics_for_each_position():
    assert_calls_match([call("BatchNormalization", X, *_positive(4, 6, 3, 7), spatial=0)], "static", opset=7)


def test_old_batch_normalisation_trains_when_it_has_further_outputs():
    scale, bias, mean, variance = parameters = _positive(4, 6)
    rows = np.moveaxis(X, 1, -1)
    seen = rows.mean((0, 1, 2)), rows.var((0, 1, 2))
    y = np.moveaxis((rows - seen[0]) / np.sqrt(seen[1] + 1e-5) * scale + bias, -1, 1)
    expected = [y, 0.9 * mean + 0.1 * seen[0], 0.9 * variance + 0.1 * seen[1], *seen]
    assert_calls_match([call("BatchNormalization", X, *parameters, outputs=5)], "static", opset=9, expected=expected)


def test_opset_18_scales_whole_groups():
    scale, bias = _positive(2, 2, 1)
    groups = X.reshape(2, 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5) * scale + bias
    entry = call("GroupNormalization", X, scale.ravel(), bias.ravel(), num_groups=2)
    assert_calls_match([entry], "static", opset=18, expected=[y.reshape(X.shape)])


def test_a_large_mean_does_not_swamp_the_variance():
    deviations = np.tile(np.array([-1, 1], np.float32), 32)
    entry = call("LayerNormalization", deviations + 1e4, np.ones(64, np.float32))
    assert_calls_match([entry], "static", expected=[deviations])


def test_parameters_that_do_not_fit_are_errors():
    assert_refused(call("GroupNormalization", X, *_positive(2, 6), num_groups=0), "0 equal groups")
    assert_refused(call("InstanceNormalization", X[0, 0, 0], *_positive(2, 7)), "rank at least 2")
    assert_refused(call("LpNormalization", X, p=3), "p is 3")
    assert_run_fails(call("GroupNormalization", X, *_positive(2, 6), num_groups=4), "6 channels do not make 4")
    assert_run_fails(call("BatchNormalization", X, *_positive(4, 5)), "the scale must have shape [6]")


@pytest.mark.parametrize("space", ["2, 24, 9, 11", "N, 24, H, W"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_short_groups_of_an_image_whose_channels_are_last(space, offset):
    text = f"""(float[{space}] x) => (c, y) {{
        c = Conv(x, w, b) n = GroupNormalization<num_groups=8>(c, scale, bias) y = Conv(n, w) }}"""
    (scale, bias), weights = _positive(2, 24), random_array(24, 24, 1, 1)
    constants = {"w": weights, "b": np.full(24, offset, np.float32), "scale": scale, "bias": bias}
    c, y = build(text_model(text, 21, constants=constants)).run([random_array(2, 24, 9, 11)])
    groups = np.float64(c).reshape(2, 8, -1)
    standard = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    normal = standard.reshape(c.shape) * scale[:, None, None] + bias[:, None, None]
    np.testing.assert_allclose(y, np.einsum("nchw,fc->nfhw", normal, weights[..., 0, 0]), atol=1e-3)
