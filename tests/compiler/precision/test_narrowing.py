"""`--precision` narrows products by about as much as their formats round, on every vector unit."""

import math

import ml_dtypes
import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

# A vector unit, and the formats that it is given.
UNITS = {
    "avx512": ("avx512", ("vpdpbusd", "vdpbf16ps")),
    "avx2": ("avx2", ("pmaddubsw", "pmaddwd")),
    "neon": ("neon", ("sdot", "bfdot")),
    "plain": ("sse", ()),
}
# Of one product. It must be narrowed too, and so be wrong by at least a tenth of this.
ERRORS = {"bf16": 0.004, "int8": 0.02, "int4": 0.11}


def narrowed(unit, precision, model, *flags):
    name, formats = UNITS[unit]
    return compile_for(name, model, f"--precision={precision}", *flags, formats=formats)


def error_of(compiled, model, *inputs):
    actual, expected = run_guarded(compiled.model, list(inputs))[0], ONNX_RUNTIME.run(model, inputs)[0]
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def formats_in(compiled):
    return [layer["format"] for layer in compiled.model.signature["precision"]["layers"]]


def dense(depth=160, columns=131, rows="N", after="Add(p, b)", weights=None):
    weights = random_array(depth, columns) if weights is None else weights
    text = f"(float[{rows}, {depth}] x) => (y) {{ p = MatMul(x, w) y = {after} }}"
    return text_model(text, constants={"w": weights, "b": random_array(columns)})


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("unit", UNITS)
def test_a_product_of_any_number_of_rows(unit, precision):
    compiled = narrowed(unit, precision, model := dense())
    (format,) = formats_in(compiled)
    assert format == ("int8" if (unit, precision) == ("plain", "int4") else precision)
    for rows in (1, 7, 61):
        # Each row has a range of its own.
        x = random_array(rows, 160) * np.float32(10) ** np.arange(rows, dtype=np.float32)[:, None].clip(0, 3)
        assert ERRORS[format] / 10 < error_of(compiled, model, x) < ERRORS[format]
    assert compiled.run(random_array(0, 160))[0].shape == (0, 131)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("unit", ["avx512", "neon"])
def test_a_depth_that_fills_no_whole_group(unit, precision):
    model = dense(37, 45, 5)
    assert error_of(narrowed(unit, precision, model), model, random_array(5, 37)) < ERRORS[precision]


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("unit", ["avx512", "avx2"])
@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((24, 3, 5, 5), "pads=[2, 1, 2, 0], strides=[2, 2]"),
        ((40, 64, 3, 3), "pads=[1, 1, 1, 1]"),
        ((72, 32, 3, 3), "dilations=[2, 1]"),
        ((32, 8, 3, 3), "pads=[1, 1, 1, 1], group=4"),
    ],
    ids=["few channels", "winograd", "dilated", "grouped"],
)
def test_a_convolution(unit, precision, filters, attributes):
    channels = filters[1] * (4 if "group" in attributes else 1)
    text = f"(float[N, {channels}, 15, 13] x) => (y) {{ y = Conv<{attributes}>(x, w, b) }}"
    model = text_model(text, constants={"w": random_array(*filters), "b": random_array(filters[0])})
    assert (
        error_of(narrowed(unit, precision, model), model, random_array(2, channels, 15, 13)) < 1.5 * ERRORS[precision]
    )


@pytest.mark.parametrize(("unit", "length"), [("avx512", 197), ("avx512", "T"), ("neon", 64)])
def test_attention_s_products_are_narrowed_too(unit, length):
    heads = f"float[1, {length}, 8, 32]"
    model = text_model(f"""({heads} q, {heads} k, {heads} v) => (y) {{
        queries = Transpose<perm=[0, 2, 1, 3]>(q) keys = Transpose<perm=[0, 2, 3, 1]>(k)
        values = Transpose<perm=[0, 2, 1, 3]>(v) s = MatMul(queries, keys) p = Softmax(s) y = MatMul(p, values) }}""")
    # Without data, nothing shows that the scores can bear bytes, or the weights of a row that may be long.
    assert formats_in(narrowed(unit, "int8", model)) == ["bf16", "bf16" if length == "T" else "int8"]
    compiled = narrowed(unit, "bf16", model)
    assert formats_in(compiled) == ["bf16", "bf16"] and compiled.count('"tk.tiles"') == (length == 197)
    for size in (1, 33, 64) if length == "T" else [length]:
        assert error_of(compiled, model, *random_array(3, 1, size, 8, 32) / 2) < 0.01


@pytest.mark.parametrize(
    ("precision", "unit", "bits"), [("bf16", "avx2", 16), ("int8", "plain", 8), ("int4", "avx2", 4.5)]
)
def test_the_library_keeps_the_weights_narrow(precision, unit, bits):
    dump = narrowed(unit, precision, dense(512, 384)).dumps["plan"]
    assert stored_bits(dump) < 1.1 * bits * 512 * 384


def test_filters_are_halved_without_instructions_for_it():
    text = "(float[1, 64, 9, 9] x) => (y) { y = Conv<strides=[2, 2]>(x, w) }"
    compiled = narrowed("avx2", "bf16", model := text_model(text, constants={"w": random_array(96, 64, 3, 3)}))
    assert stored_bits(compiled.dumps["plan"]) < 1.1 * 16 * 96 * 64 * 9
    assert error_of(compiled, model, random_array(1, 64, 9, 9)) < ERRORS["bf16"]


def stored_bits(dump):
    types = (
        line.rpartition("tensor<")[2].rstrip(">").split("x") for line in dump.splitlines() if "tk.constant" in line
    )
    return sum(math.prod(map(int, sizes)) * int(dtype.lstrip("bfsui")) for *sizes, dtype in types)


@pytest.mark.parametrize("precision", ERRORS)
def test_what_must_be_exact_stays_in_f32(precision):
    assert formats_in(narrowed("avx512", precision, dense(after="Floor(p)"))) == ["f32"]
    assert formats_in(narrowed("avx512", precision, dense(weights=np.eye(160, 131, dtype=np.float32)))) == ["f32"]


@pytest.mark.parametrize("precision", ERRORS)
def test_a_row_that_is_not_finite_spoils_only_itself(precision):
    x = random_array(6, 160)
    x[1, 5], x[2, 9], x[3], x[4], x[5] = np.nan, np.inf, 0, -3, x[5] * 1e30
    model = dense()
    (y,), (expected,) = narrowed("avx512", precision, model).run(x), ONNX_RUNTIME.run(model, [x])
    assert np.isnan(y[1]).all() and not np.isfinite(y[2]).any()
    np.testing.assert_array_equal(y[3], expected[3])
    for row in (0, 4, 5):
        assert np.linalg.norm(np.float64(y[row] - expected[row])) < 1.3 * ERRORS[precision] * np.linalg.norm(
            np.float64(expected[row])
        )


def test_the_zeros_of_an_activation_do_not_all_err_one_way():
    x, weights = np.zeros((4, 2048), np.float32), random_array(2048, 64) + 0.5
    x[:, :8] = random_array(4, 8) * 10
    model = dense(2048, 64, weights=weights)
    assert error_of(narrowed("avx512", "int8", model), model, x) < ERRORS["int8"]


def test_rows_at_their_top_do_not_overflow_a_pair_of_steps():
    """The four weights that meet in a 16-bit sum total the most that it holds, and one more."""
    weights = (random_array(256, 64) * 9).round()
    weights[100], weights[[0, 1, 4, 5], :2] = 90, [[90, -90], [90, -90], [1, -1], [0, 0]]
    weights[[8, 9, 12, 13], 2:4] = [[90, -90], [90, -90], [1, -1], [1, -1]]
    model, x = dense(256, 64, 48, weights=weights / 97), np.ones((48, 256), np.float32)
    x[:, 200] = -0.001
    compiled = narrowed("avx2", "int8", model)
    assert compiled.count("pairs_up_to = 181") == 1 and error_of(compiled, model, x) < 0.003


@pytest.mark.parametrize("function", ["Erf", "Tanh"])
def test_a_rough_function_is_finer_than_what_it_is_rounded_to(function):
    text = f"(float[N, 64] x) => (f, y) {{ f = {function}(x) y = MatMul(f, w) }}"
    model, x = text_model(text, constants={"w": random_array(64, 64)}), np.linspace(-8, 8, 64 * 200, dtype=np.float32)
    x[:3] = np.nan, np.inf, -np.inf
    compiled, inputs = narrowed("avx512", "bf16", model), [x.reshape(-1, 64)]
    assert compiled.count("rough_")
    np.testing.assert_allclose(compiled.run(*inputs)[0], ONNX_RUNTIME.run(model, inputs)[0], rtol=0, atol=2e-4)


@pytest.mark.parametrize("precision", ERRORS)
def test_equal_layers_each_keep_their_own_scales(precision):
    nodes = " ".join(
        f"p{at} = MatMul(h{at}, w{at}) t{at} = Tanh(p{at}) h{at + 1} = Add(t{at}, h{at})" for at in range(12)
    )
    weights = {f"w{at}": random_array(64, 64, seed=at) / (16 + 8 * at) for at in range(12)}
    model = text_model(f"(float[5, 64] h0) => (h12) {{ {nodes} }}", constants=weights)
    compiled = narrowed("avx512", precision, model)
    assert compiled.count('"tk.layers"') and set(formats_in(compiled)) == {precision}
    assert error_of(compiled, model, random_array(5, 64)) < ERRORS[precision]


def test_the_report_lists_the_layers_that_came_in_bytes():
    text = """(uint8[1, 32, 9, 9] x) => (y, z) { y = ConvInteger<group=32>(x, mix) z = ConvInteger(x, dense) }"""
    weights = {"mix": random_array(32, 1, 3, 3, dtype=np.int8), "dense": random_array(8, 32, 1, 1, dtype=np.int8)}
    layers = narrowed("avx512", "bf16", text_model(text, constants=weights)).model.signature["precision"]["layers"]
    work = np.array([7 * 7 * 32 * 9, 9 * 9 * 32 * 8])
    assert [layer["format"] for layer in layers] == ["int8", "int8"]
    assert [layer["work_share"] for layer in layers] == pytest.approx(work / work.sum(), abs=1e-6)


def test_a_model_of_bfloat16_takes_those_kernels_unasked():
    x, w = (random_array(*shape).astype(ml_dtypes.bfloat16) for shape in ((9, 64), (64, 80)))
    model = text_model("(bfloat16[9, 64] x) => (y) { y = MatMul(x, w) }", constants={"w": w})
    compiled = compile_for("avx512", model, formats=("vdpbf16ps",))
    assert compiled.count('format = "vdpbf16ps"') == 1
    np.testing.assert_allclose(np.float32(compiled.run(x)[0]), np.float32(x) @ np.float32(w), rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("precision", ERRORS)
def test_the_level_of_optimisation_does_not_choose_the_precision(precision):
    compiled = narrowed("avx512", precision, model := dense(256, 72), "-O0")
    assert ERRORS[precision] / 10 < error_of(compiled, model, random_array(5, 256)) < ERRORS[precision]
