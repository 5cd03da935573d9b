import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import random_array, text_model


def convolution(shape, width, pads):
    constants = {"w": random_array(width, shape[1], 3, 3), "b": random_array(width)}
    text = f"(float[{', '.join(map(str, shape))}] x) => (y) {{ c = Conv<pads={pads}>(x, w, b) y = Relu(c) }}"
    return text_model(text, constants=constants)


@on_every_vector_unit
def test_any_image_size_is_within_the_stated_error(unit):
    model = convolution(("N", 72, "H", "W"), 70, [1, 2, 0, 1])
    compiled = compile_for(unit, model)
    assert compiled.count('"tk.transform"') == 2
    for shape in [(1, 72, 2, 1), (2, 72, 13, 18), (1, 72, 17, 15)]:
        x = random_array(*shape)
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)


@pytest.mark.parametrize(("shape", "width", "transforms"), [((1, 256, 14, 14), 256, 2), ((1, 4, 32, 32), 16, 0)])
def test_it_is_used_only_where_it_pays(shape, width, transforms):
    model, x = convolution(shape, width, [1, 1, 1, 1]), random_array(*shape)
    compiled = compile_for("avx512", model)
    assert compiled.count('"tk.transform"') == transforms
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)


def blemished(unit, shape, blemish):
    """The convolution's result and the oracle's, on an image that `blemish` has changed."""
    text = f"(float[{', '.join(map(str, shape))}] x) => (y) {{ c = Conv<pads=[1, 1, 1, 1]>(x, w) y = Neg(c) }}"
    model = text_model(text, constants={"w": random_array(35, shape[1], 3, 3)})
    compiled, x = (
        compile_for(unit, model),
        random_array(*({"N": 2, "H": 31, "W": 18}.get(size, size) for size in shape)),
    )
    assert compiled.count('"tk.transform"') == 2
    blemish(x)
    return compiled.run(x)[0], ONNX_RUNTIME.run(model, [x])[0]


# Whole, in patches, with tiles of 2x2, and of any size.
IMAGES = pytest.mark.parametrize(
    ("unit", "shape"),
    [("avx512", (1, 40, 27, 30)), ("avx2", (1, 33, 100, 90)), ("avx2", (1, 320, 8, 8)), ("sse", ("N", 40, "H", "W"))],
    ids=str,
)


@IMAGES
def test_a_pixel_that_is_not_finite_reaches_only_its_own_windows(unit, shape):
    def blemish(x):
        x[0, 3, 5, 6], x[-1, 0, 0, 0], x[0, -1, -1, -1], x[0, 7, 1, -2] = np.nan, np.inf, -np.inf, np.inf

    actual, expected = blemished(unit, shape, blemish)
    assert np.isnan(actual).sum() == 9 * 35
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected[np.isfinite(expected)]).max())


@IMAGES
@pytest.mark.parametrize("marker", [-9999, 1e12, -3e37])
def test_a_marker_for_missing_data_does_not_drown_its_neighbours(unit, shape, marker):
    def blemish(x):
        x[0, :, 5, 6] = 0
        x[0, :4, 5, 6] = marker, 0, marker / 3, 0

    actual, expected = blemished(unit, shape, blemish)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(marker))
    actual[0, :, 4:7, 5:8] = expected[0, :, 4:7, 5:8] = 0
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@IMAGES
def test_a_blank_region_stays_blank(unit, shape):
    def blemish(x):
        x[:, :, 2:7, 3:] = 0

    actual, _ = blemished(unit, shape, blemish)
    assert not actual[:, :, 3:6, 4:].any() and actual[:, :, 2].all()


def test_weights_that_are_not_finite_reach_only_their_own_channels():
    weights, x = random_array(40, 40, 3, 3), random_array(1, 40, 24, 24)
    weights[3, 5, 0, 0] = np.inf
    model = text_model("(float[1, 40, 24, 24] x) => (y) { y = Conv(x, w) }", constants={"w": weights})
    assert_outputs(compile_for(None, model).run(x), ONNX_RUNTIME.run(model, [x]), atol=1e-3)


@pytest.mark.parametrize("last", ["Identity(c)", "QuantizeLinear(c, two)"])
def test_a_box_filter_for_each_channel_counts_a_mask_exactly(last):
    boxes = np.eye(64, dtype=np.float32)[:, :, None, None] * np.ones((3, 3), np.float32)
    text = f"(float[1, 64, 28, 28] x) => (y) {{ c = Conv<pads=[1, 1, 1, 1]>(x, w) y = {last} }}"
    model, x = text_model(text, constants={"w": boxes, "two": np.float32(2)}), random_array(1, 64, 28, 28) > 1.3
    inputs = [x.astype(np.float32)]
    np.testing.assert_array_equal(compile_for(None, model).run(*inputs)[0], ONNX_RUNTIME.run(model, inputs)[0])


def test_a_window_of_padding_alone_gives_zero():
    text = "(float[1, 64, 27, 27] x) => (y) { y = Conv<pads=[0, 0, 3, 4]>(x, w) }"
    compiled = compile_for(None, text_model(text, constants={"w": random_array(64, 64, 3, 3)}))
    (y,) = compiled.run(random_array(1, 64, 27, 27))
    assert compiled.count('"tk.transform"') and not y[:, :, 27:].any() and not y[..., 27:].any()


def volume(shape, taps=3, attributes="pads=[1, 1, 1, 1, 1, 1]", width=24):
    text = f"""(float[{", ".join(map(str, shape))}] x) => (y) {{ c = Conv<{attributes}>(x, w, b) y = LeakyRelu(c) }}"""
    return text_model(text, constants={"w": random_array(width, shape[1], taps, 3, 3) / 25, "b": random_array(width)})


@pytest.mark.parametrize(
    ("unit", "shape", "taps", "attributes", "width", "is_cut"),
    [
        ("avx512", (2, 35, 5, 11, 15), 3, "pads=[1, 1, 1, 1, 1, 1]", 70, False),
        ("avx2", (1, 16, 9, 30, 27), 3, "pads=[2, 0, 1, 0, 2, 1], strides=[2, 1, 1]", 24, True),
        ("neon", (1, 96, 29, 18, 15), 2, "pads=[3, 1, 1, 0, 1, 1], dilations=[2, 1, 1]", 200, True),
        ("sse", (1, 32, 4, 16, 16), 1, "pads=[1, 0, 0, 2, 0, 0]", 32, True),
    ],
    ids=["whole", "patches", "planes", "one plane deep"],
)
def test_a_volume_is_a_batch_of_planes(unit, shape, taps, attributes, width, is_cut):
    model, x = volume(shape, taps, attributes, width), random_array(*shape)
    compiled = compile_for(unit, model)
    assert (compiled.count('"tk.transform"'), compiled.count('"tk.tiles"')) == (2, is_cut)
    assert_outputs(run_guarded(compiled.model, [x]), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)


@pytest.mark.parametrize("channels", [16, 64], ids=["patches", "planes"])
def test_a_volume_of_any_size(channels):
    compiled = compile_for("avx2", model := volume(("N", channels, "D", "H", "W")))
    assert (compiled.count('"tk.transform"'), compiled.count('"tk.tiles"')) == (2, 1)
    for batch, *space in [(1, 1, 1, 1), (2, 7, 5, 41), (1, 30, 9, 8), (1, 2, 45, 42), (0, 3, 8, 8)]:
        x = random_array(batch, channels, *space)
        assert_outputs(run_guarded(compiled.model, [x]), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)


def test_a_voxel_that_is_not_finite_reaches_only_its_own_windows():
    model, x = volume(shape := (1, 16, 8, 24, 24)), random_array(*shape)
    x[0, 3, 4, 5, 6] = np.nan
    (y,) = compile_for("avx2", model).run(x)
    assert np.isnan(y).sum() == 27 * 24
    np.testing.assert_allclose(y, ONNX_RUNTIME.run(model, [x])[0], atol=1e-4)


def test_a_convolution_in_f32_keeps_its_form_before_one_in_bytes():
    text = "(float[1, 32, 6, 24, 24] x) => (y) { c = Conv(x, first) r = Relu(c) y = Conv(r, second) }"
    constants = {"first": random_array(32, 32, 3, 3, 3), "second": random_array(32, 32, 1, 1, 1)}
    compiled = compile_for("avx2", text_model(text, constants=constants), "--precision=int8")
    assert [layer["format"] for layer in compiled.model.signature["precision"]["layers"]] == ["f32", "int8"]
    assert compiled.count('"tk.transform"') == 2
