"""Convolutions whose groups have too few channels for a product."""

import numpy as np
import pytest
from tests.support.calls import call, model_of
from tests.support.compiling import ONNX_RUNTIME, REFERENCE, assert_outputs
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import node_model, random_array


def check(unit, calls, form, *flags):
    model, inputs = model_of(calls, form)
    compiled = compile_for(unit, model, *flags)
    assert_outputs(run_guarded(compiled.model, inputs), ONNX_RUNTIME.run(model, inputs), of_largest=1e-6)
    return compiled


def conv(shape, filters, op="Conv", **attributes):
    return call(op, random_array(*shape), random_array(*filters).tolist(), **attributes)


@on_every_vector_unit
@pytest.mark.parametrize("form", ["static", "run-time"])
def test_a_channel_with_several_filters_of_its_own(unit, form):
    calls = [
        conv((2, 19, 9, 11), (38, 1, 3, 3), group=19, pads=[1, 1, 1, 1]),
        conv((1, 8, 50), (24, 1, 5), group=8, strides=[2], dilations=[3], pads=[4, 0]),
    ]
    assert not check(unit, calls, form).count("tk.contract")


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_a_wide_window_of_each_channel(form):
    calls = [
        conv((1, 12, 20, 40), (12, 1, 31, 31), group=12, pads=[15] * 4),
        conv((2, 9, 70), (9, 1, 21), group=9, pads=[20, 3]),
        conv((1, 9, 5, 3), (9, 1, 3, 25), group=9, pads=[1, 12, 1, 12]),
    ]
    check("avx2", calls, form)


FILTERS = [
    conv((2, 3, 9, 71), (3, 1, 5, 5), group=3, pads=[2] * 4),
    conv((1, 1, 12, 130), (2, 1, 3, 3), strides=[2, 1], dilations=[1, 2], pads=[0, 3, 1, 0]),
    conv((1, 4, 200), (2, 2, 9), group=2),
    conv((1, 2, 4, 5, 66), (1, 2, 2, 3, 3), pads=[1] * 6),
]


@on_every_vector_unit
@pytest.mark.parametrize("form", ["static", "run-time"])
def test_a_blur_or_an_edge_filter_runs_along_the_rows(unit, form):
    compiled = check(unit, FILTERS, form)
    assert not compiled.count("tk.contract") and not compiled.count("tk.conv")


def test_a_blur_stores_no_terms_where_nothing_is_fused():
    assert check("avx2", FILTERS[:1], "static", "-O0").count("tk.conv")


@pytest.mark.parametrize("filters", [(3, 1, 3, 3), (24, 1, 3, 3)], ids=["along the rows", "repeated"])
def test_an_infinite_weight_makes_nan_of_the_padding(filters):
    weights = random_array(*filters)
    weights[1, 0, 0, 0] = np.inf
    model, inputs = node_model("Conv", random_array(1, 3, 6, 70), weights, constant=[1], group=3, pads=[1] * 4)
    (y,) = compile_for("avx2", model).run(*inputs)
    assert np.isnan(y).sum() == 6 + 70 - 1
    with np.errstate(invalid="ignore"):
        assert_outputs([y], REFERENCE.run(model, inputs))


@pytest.mark.parametrize("constant", [[1, 2], [2], []], ids=["constants", "weights that run", "all run"])
@pytest.mark.parametrize(("filters", "pad"), [((8, 1, 3, 3), 1), ((16, 1, 3, 3), 1), ((8, 1, 3, 21), 10)])
def test_an_image_of_bytes_is_padded_with_its_zero(constant, filters, pad):
    x, weights = random_array(1, 8, 5, 30, dtype=np.uint8), random_array(*filters, dtype=np.uint8)
    model, inputs = node_model("ConvInteger", x, weights, np.uint8(77), constant=constant, group=8, pads=[1, pad] * 2)
    assert_outputs(compile_for("avx2", model).run(*inputs), ONNX_RUNTIME.run(model, inputs))


@pytest.mark.parametrize("form", ["static", "dynamic", "run-time"])
def test_each_channel_is_spread_by_its_own_filter(form):
    image = (2, 11, 5, 9)
    calls = [
        conv(image, (11, 1, 4, 4), "ConvTranspose", group=11, strides=[2, 2], pads=[1] * 4),
        conv(image, (11, 1, 6, 3), "ConvTranspose", group=11, strides=[3, 1], dilations=[1, 2], pads=[4, 0, 1, 1]),
        conv(image, (11, 1, 3, 3), "ConvTranspose", group=11, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
        conv(image, (11, 2, 3, 2), "ConvTranspose", group=11, strides=[2, 3]),
    ]
    check("avx2", calls, form)
