"""Products of a few columns, whose vectors lie along the depth."""

import re

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import node_model, random_array, text_model


def takes_dots(compiled):
    return bool(re.search(r'"tk.contract".*, tensor<[\dx]*x1xf\d+>\) ->', compiled.dumps["fuse"]))


def head(filters, shape, window, attributes="", tail="Tanh(c)"):
    text = f"(float[{', '.join(map(str, shape))}] x) => (y) {{ c = Conv{attributes}(x, w, b) y = {tail} }}"
    weights = random_array(filters, shape[1], *window)
    return text_model(text, constants={"w": weights / np.float32(weights[0].size ** 0.5), "b": random_array(filters)})


@on_every_vector_unit
@pytest.mark.parametrize(
    ("filters", "shape", "window", "attributes"),
    [
        (1, (2, 16, 301), (7,), "<pads=[3, 3]>"),
        (2, (1, 35, 11, 70), (3, 3), "<pads=[1, 0, 2, 1], strides=[1, 2]>"),
        (2, (2, 64, 9, 5), (2, 3), "<pads=[2, 2, 2, 2], dilations=[2, 2]>"),
        (1, (1, 16, 5, 6, 7), (3, 3, 3), ""),
    ],
    ids=["sound", "ragged", "dilated", "volume"],
)
def test_a_convolution_of_few_filters(unit, filters, shape, window, attributes):
    model, x = head(filters, shape, window, attributes), random_array(*shape)
    compiled = compile_for(unit, model)
    assert takes_dots(compiled)
    assert_outputs(run_guarded(compiled.model, [x]), ONNX_RUNTIME.run(model, [x]), atol=1e-5)


@pytest.mark.parametrize(("unit", "columns"), [("avx2", 1), ("avx2", 5), ("avx512", 10), ("neon", 3)])
def test_a_row_has_the_same_bits_among_any_number_of_others(unit, columns):
    weights, x = random_array(1029, columns), random_array(150, 1029)
    compiled = compile_for(unit, text_model("(float[N, 1029] x) => (y) { y = MatMul(x, w) }", constants={"w": weights}))
    assert takes_dots(compiled)
    (whole,) = compiled.run(x)
    np.testing.assert_allclose(whole, np.float64(x) @ weights, atol=1e-4)
    for count in (0, 1, 7, 65):
        np.testing.assert_array_equal(run_guarded(compiled.model, [x[1 : count + 1]])[0], whole[1 : count + 1])


@pytest.mark.parametrize(("rows", "weights"), [((3, 2, 37, 300), (3, 2, 300, 2)), ((5, 21, 256), (256, 3))])
def test_weights_that_come_with_the_run(rows, weights):
    model, inputs = node_model("MatMul", random_array(*rows), random_array(*weights))
    compiled = compile_for("avx2", model)
    assert takes_dots(compiled)
    np.testing.assert_allclose(run_guarded(compiled.model, inputs)[0], np.float64(inputs[0]) @ inputs[1], atol=1e-4)


def test_doubles():
    weights, x = np.float64(random_array(200, 2)), np.float64(random_array(3, 9, 200))
    model = text_model("(double[3, 9, 200] x) => (y) { y = MatMul(x, w) }", constants={"w": weights})
    compiled = compile_for("avx2", model)
    assert takes_dots(compiled)
    np.testing.assert_allclose(compiled.run(x)[0], x @ weights, atol=1e-12)


def test_what_is_not_finite_reaches_only_its_own_windows():
    model, x = head(3, ("N", 35, "H", "W"), (3, 3), tail="Neg(c)"), random_array(1, 35, 12, 40)
    x[0, 0, 5, 9], x[0, -1, 8, 30] = np.nan, np.inf
    compiled = compile_for("avx2", model)
    assert takes_dots(compiled)
    (y,) = compiled.run(x)
    assert np.isnan(y).sum() == np.isinf(y).sum() == 3 * 9
    np.testing.assert_allclose(y, ONNX_RUNTIME.run(model, [x])[0], atol=1e-5)


@pytest.mark.parametrize(("filters", "channels"), [(8, 64), (1, 3)], ids=["a whole vector", "shallow"])
def test_it_is_used_only_where_it_pays(filters, channels):
    assert not takes_dots(compile_for("avx2", head(filters, (1, channels, 20, 20), (2, 2))))


@pytest.mark.parametrize(("unit", "format"), [("avx2", "f32"), ("avx2+vnni", "int8")])
def test_few_filters_take_bytes_only_where_those_are_quicker(unit, format):
    compiled = compile_for(unit, head(3, (1, 64, 20, 20), (3, 3)), "--precision=int8")
    assert [layer["format"] for layer in compiled.model.signature["precision"]["layers"]] == [format]
