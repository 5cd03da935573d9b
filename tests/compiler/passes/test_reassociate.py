import math

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

# Only what a product hides is rewritten. Given these weights at run time, one shows its first column as it is.
FIRST = np.float32([[1], [0]])


def test_arithmetic_on_exact_values_is_done_as_written():
    x = np.arange(1, 5000, dtype=np.float32) * 49
    model = text_model("(float[N] x) => (y) { q = Div(x, c) y = Floor(q) }", constants={"c": np.float32(49)})
    np.testing.assert_array_equal(compile_for(None, model).run(x)[0], x / 49)


def test_a_position_in_an_approximate_tensor_is_exact():
    text = """(float[4, 1681] x) => (y) {
        p = Softmax(x) i = ArgMax<axis=1>(p) c = Cast<to=1>(i) d = Div(c, w) y = Floor(d) }"""
    x = np.eye(1681, dtype=np.float32)[[41, 82, 164, 5]]
    assert compile_for(None, text_model(text, constants={"w": np.float32(41)})).run(x)[0].ravel().tolist() == [
        1,
        2,
        4,
        0,
    ]


def test_dividing_by_a_subnormal_sum_does_not_overflow():
    text = "(float[4, 2] x, float[2, 1] v) => (y) { e = Exp(x) s = ReduceSum(e, axes) d = Div(e, s) y = MatMul(d, v) }"
    compiled = compile_for(None, text_model(text, constants={"axes": [1]}))
    np.testing.assert_allclose(compiled.run(np.full((4, 2), -92, np.float32), FIRST)[0], 0.5, rtol=1e-6)


def test_a_large_addend_still_cancels():
    constants = {"w": np.eye(8, dtype=np.float32), "b": np.float32(-1e5), "k": np.float32(33.3)}
    text = "(float[4, 8] x, float[8, 8] v) => (y) { p = MatMul(x, w) d = Add(p, b) m = Mul(d, k) y = MatMul(m, v) }"
    x = np.full((4, 8), 1e5, np.float32) + np.arange(8, dtype=np.float32) / 8
    assert_matches_oracle(text_model(text, constants=constants), [x, constants["w"]])


def test_a_sigmoid_after_a_product_keeps_its_digits_and_its_ends():
    weights = {"w": np.ones((1, 2), np.float32)}
    text = "(float[N, 1] x, float[2, 1] v) => (y) { h = MatMul(x, w) s = Sigmoid(h) y = MatMul(s, v) }"
    compiled = compile_for(None, text_model(text, constants=weights))
    assert compiled.count('"tk.quick_exp"') == 1
    x = np.float32([*np.linspace(-85, 85, 5001), -1e4, 1e4, -np.inf, np.inf, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(
            compiled.run(x[:, None], FIRST)[0][:, 0], 1 / (1 + np.exp(-np.float64(x))), rtol=1e-5
        )


@pytest.mark.parametrize("cpu", ["host", "generic"])
@pytest.mark.parametrize(("name", "function"), [("Erf", np.vectorize(math.erf)), ("Tanh", np.tanh)])
def test_a_gelu_s_gate_keeps_its_bound_and_its_ends(name, function, cpu):
    text = (
        f"(float[N, 1] x, float[2, 1] v) => (y) {{ h = MatMul(x, w) f = {name}(h) g = Add(one, f) y = MatMul(g, v) }}"
    )
    model = text_model(text, constants={"w": np.ones((1, 2), np.float32), "one": np.float32(1)})
    compiled = compile_for(None, model, f"--target-cpu={cpu}")
    assert compiled.count(f'"tk.one_plus_{name.lower()}"') == 1
    x = np.linspace(-10, 10, 200001, dtype=np.float32)
    ends = np.float32([[-np.inf], [-1e30], [-9], [9], [1e30], [np.nan]])
    np.testing.assert_allclose(compiled.run(x[:, None], FIRST)[0][:, 0], 1 + function(np.float64(x)), rtol=0, atol=5e-7)
    np.testing.assert_array_equal(compiled.run(ends, FIRST)[0][:, 0], [0, 0, 0, 2, 2, np.nan])


def test_one_plus_an_exponential_overflows_no_sooner_than_it_should():
    text = "(float[4, 1] x, float[2, 1] v) => (y) { h = MatMul(x, w) e = Exp(h) a = Add(e, one) y = MatMul(a, v) }"
    model = text_model(text, constants={"w": np.ones((1, 2), np.float32), "one": np.float32(1)})
    assert_matches_oracle(model, [np.float32([[88.3], [88.5], [88.7], [88.8]]), np.float32([[0.25], [0.25]])])


@pytest.mark.parametrize("between", ["Identity(real)", "Add(real, before)"])
def test_requantising_after_an_integer_operator_rounds_its_ties_to_even(between):
    text = f"""(uint8[64, 32] a) => (y) {{
        q = QLinearMatMul(a, fine, zero, w, fine, zero, scale, zero) real = DequantizeLinear(q, scale, zero)
        before = DequantizeLinear(a, scale, zero) next = {between} y = QuantizeLinear(next, double, zero) }}"""
    scales = {"fine": np.float32(0.02), "scale": np.float32(0.21), "double": np.float32(0.42)}
    model = text_model(text, constants={"w": random_array(32, 32, dtype=np.uint8), "zero": np.uint8(128), **scales})
    assert_matches_oracle(model, [random_array(64, 32, dtype=np.uint8)])


def test_a_whole_number_stored_as_a_half_is_rounded():
    text = """(float[8, 8] x, float[8, 8] v) => (y) {
        p = MatMul(x, w) above = Less(low, p) q = Where(above, p, low) below = Less(q, high) r = Where(below, q, high)
        whole = Round(r) half = Cast<to=10>(whole) wide = Cast<to=6>(half) real = Cast<to=1>(wide)
        scaled = Mul(real, scale) sum = Add(scaled, x) y = MatMul(sum, v) }"""
    numbers = {"low": np.float32(0), "high": np.float32(20000), "scale": np.float32(0.3)}
    model = text_model(text, constants={"w": np.eye(8, dtype=np.float32), **numbers})
    assert_matches_oracle(
        model, [np.arange(9000, 9064, dtype=np.float32).reshape(8, 8), np.eye(8, dtype=np.float32)], rtol=1e-6
    )


@pytest.mark.parametrize("scale", [0.0123, 0.3, 0.047, 0.11])
def test_requantising_to_twice_the_scale_keeps_its_ties(scale):
    text = """(float[200, 1] x, uint8[2, 1] v) => (y) { h = MatMul(x, w) q = QuantizeLinear(h, fine)
        wide = DequantizeLinear(q, fine) again = QuantizeLinear(wide, coarse) y = MatMulInteger(again, v) }"""
    constants = {"w": np.ones((1, 2), np.float32), "fine": np.float32(scale), "coarse": np.float32(scale) * 2}
    steps = np.arange(200, dtype=np.float32).reshape(200, 1)
    (y,) = compile_for(None, text_model(text, constants=constants)).run(steps * constants["fine"], np.uint8(FIRST))
    np.testing.assert_array_equal(y[:, :1], np.rint(steps / 2))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinite_scale_compiles_without_a_warning_from_numpy():
    """ONNX Runtime's quantiser gives one to a mask of infinities."""
    text = "(float[3, 2] x) => (y) { p = MatMul(x, w) y = Mul(p, scale) }"
    compiled = compile_for(None, text_model(text, constants={"w": FIRST, "scale": np.float32(np.inf)}))
    np.testing.assert_array_equal(compiled.run(np.float32([[-1, 0], [0, 0], [1, 0]]))[0].T, [[-np.inf, np.nan, np.inf]])
