"""The numerical contract: what reaches a comparison, a rounding or the edge of a domain is computed as written."""

import numpy as np
import pytest
from tests.support.compiling import REFERENCE
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

NUMBERS = {"zero": 0, "one": 1, "three": 3, "low": -3, "six": 6, "prime": 41, "full": 255, "tiny": 1e-12}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {"last": [-1]}
SHIFTED = "c = Clip(h, low, three) s = Add(c, three) d = Div(s, six)"
WHOLE = np.arange(-41 * 8, 41 * 24, dtype=np.float32).reshape(-1, 16)
# What follows `h = x @ I`, and data on which its last bits decide.
EDGES = {
    "root of zero": (f"{SHIFTED} y = Sqrt(d)", WHOLE),
    "root of next to zero": (f"{SHIFTED} e = Add(d, tiny) y = Sqrt(e)", WHOLE),
    "divisor": (f"{SHIFTED} y = Div(one, d)", WHOLE),
    "floor": ("d = Div(h, prime) y = Floor(d)", WHOLE * 41),
    "remainder": ("d = Div(h, prime) y = Mod<fmod=1>(d, one)", WHOLE * 41),
    "comparison": ("d = Div(h, prime) y = Equal(d, one)", WHOLE),
    "cast to bool": (f"{SHIFTED} y = Cast<to=9>(d)", WHOLE),
    "own maximum": ("m = ReduceMax(h, last) d = Div(h, m) f = Mul(d, full) y = Cast<to=2>(f)", abs(WHOLE) + 1),
    "power of a negative number": ("d = Div(h, prime) m = Neg(one) y = Pow(m, d)", WHOLE * 41),
    "quantisation": ("y = QuantizeLinear(h, prime)", WHOLE * 20.5),
    "in a branch": (
        """d = Div(h, prime) m = ReduceMax<keepdims=0>(x) c = Greater(m, zero)
        i = If(c) <then_branch = t () => (a) { a = Identity(d) }, else_branch = e () => (b) { b = Neg(d) }>
        y = Floor(i)""",
        WHOLE * 41,
    ),
    "on a later trip": (
        """trips = Constant<value_int=2>() yes = Constant<value=bool{1}>()
        y = Loop(trips, yes, h) <body = b (int64 i, bool go, float[82, 16] v) => (more, next) {
            more = Identity(go) f = Floor(v) p = MatMul(f, eye) next = Div(p, prime) }>""",
        WHOLE * 41 * 41,
    ),
    "behind an identity": ("d = Div(h, prime) p = MatMul(d, eye) y = Floor(p)", WHOLE * 41),
}


# The compiler sees that stored weights keep every bit. Of given ones it must go by what follows.
of_either_identity = pytest.mark.parametrize("identity", ["eye", "w"])


def after_an_identity(body, outputs="y", identity="w"):
    text = f"(float[82, 16] x, float[16, 16] w) => ({outputs}) {{ h = MatMul(x, {identity}) {body} }}"
    return text_model(text, constants={"eye": np.eye(16, dtype=np.float32), **CONSTANTS})


@pytest.mark.parametrize("edge", EDGES)
@of_either_identity
def test_what_reaches_an_edge_is_computed_as_written(edge, identity):
    body, x = EDGES[edge]
    model, inputs = after_an_identity(body, identity=identity), [x, np.eye(16, dtype=np.float32)]
    np.testing.assert_array_equal(compile_for(None, model).run(*inputs)[0], REFERENCE.run(model, inputs)[0])


@pytest.mark.parametrize("edge", [edge for edge in EDGES if edge != "quantisation"])
def test_an_edge_counts_though_a_product_follows_it(edge):
    body, x = EDGES[edge]
    model = after_an_identity(f"{body} real = Cast<to=1>(y) held = Min(real, full) z = MatMul(held, w)", "z")
    inputs = [x, np.eye(16, dtype=np.float32)]
    np.testing.assert_array_equal(compile_for(None, model).run(*inputs)[0], REFERENCE.run(model, inputs)[0])


@pytest.mark.parametrize(
    "body",
    [
        "d = Div(h, prime) r = Round(d) c = Clip(r, zero, full) q = Cast<to=2>(c) y = Cast<to=1>(q)",
        "q = QuantizeLinear(h, prime) y = DequantizeLinear(q, one)",
    ],
)
def test_ties_stay_ties_after_weights_that_keep_them(body):
    model = after_an_identity(f"{body} z = MatMul(y, w)", "z", "eye")
    inputs = [WHOLE * 20.5, np.eye(16, dtype=np.float32)]
    np.testing.assert_array_equal(compile_for(None, model).run(*inputs)[0], REFERENCE.run(model, inputs)[0])


@pytest.mark.parametrize("plain", ["EyeLike(e)", "Mul(e, three)", "Cast<to=1>(bytes)", "DequantizeLinear(bytes, one)"])
def test_plain_weights_hide_nothing_though_they_are_computed(plain):
    eye, x = np.eye(128, dtype=np.float32), np.arange(256, dtype=np.float32).reshape(2, 128) * 41
    body = f"h = MatMul(x, w) d = Div(h, prime) plain = {plain} p = MatMul(d, plain) y = Floor(p)"
    constants = {"e": eye, "bytes": eye.astype(np.uint8), **CONSTANTS}
    model = text_model(f"(float[2, 128] x, float[128, 128] w) => (y) {{ {body} }}", constants=constants)
    np.testing.assert_array_equal(compile_for(None, model).run(x, eye)[0], REFERENCE.run(model, [x, eye])[0])


def test_an_output_is_computed_as_written():
    model, inputs = after_an_identity(SHIFTED, "d"), [WHOLE, np.eye(16, dtype=np.float32)]
    np.testing.assert_array_equal(compile_for(None, model).run(*inputs)[0], REFERENCE.run(model, inputs)[0])


@pytest.mark.parametrize("last", ["y = Identity(q)", "y = MatMul(q, w)"])
@pytest.mark.parametrize(("dividend", "divisor"), [(1e20, 1e-16), (1e-3, 1e-40), (3e38, 2e38), (1, 0), (0, 1e-44)])
def test_a_quotient_overflows_only_when_it_must(last, dividend, divisor):
    inputs = "float[4, 1] x, float s, float[16, 1] w, float[1, 16] ones"
    compiled = compile_for(None, text_model(f"({inputs}) => (y) {{ h = MatMul(x, ones) q = Div(h, s) {last} }}"))
    w, ones = np.full((16, 1), 1 / 16, np.float32), np.ones((1, 16), np.float32)
    x, s = np.full((4, 1), dividend, np.float32), np.float32(divisor)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(compiled.run(x, s, w, ones)[0][:, :1], x / s, rtol=1e-6)


def test_the_mean_of_a_box_of_ones_is_one():
    text = "(float[1, 1, 20, 20] x) => (y) { c = Conv(x, w) d = Div(c, count) y = Equal(d, one) }"
    model = text_model(
        text, constants={"w": np.ones((1, 1, 11, 11), np.float32), "count": np.float32(121), **CONSTANTS}
    )
    assert compile_for(None, model).run(np.ones((1, 1, 20, 20), np.float32))[0].all()


def convolution(rest, side=28, **weights):
    text = f"(float[1, 32, {side}, {side}] x) => (y) {{ c = Conv<pads=[1, 1, 1, 1]>(x, w) {rest} }}"
    return text_model(text, constants={"w": random_array(32, 32, 3, 3), **CONSTANTS, **weights})


@pytest.mark.parametrize("side", [28, 96])
@pytest.mark.parametrize("rest", ["y = Greater(c, zero)", "y = Sqrt(c)", "d = Conv(c, w) y = Greater(d, zero)"])
def test_the_convolution_of_a_mask_keeps_its_zeros(rest, side):
    """Each channel has a mask of its own, so no window is blank in all of them."""
    model = convolution(rest, side, w=np.eye(32, dtype=np.float32)[:, :, None, None] * np.ones((3, 3), np.float32))
    mask = np.float32(random_array(1, 32, side, side) > 2)
    np.testing.assert_array_equal(compile_for(None, model).run(mask)[0], REFERENCE.run(model, [mask])[0])


def test_a_float_product_of_bytes_is_not_taken_in_integers_for_a_comparison():
    text = """(uint8[16, 16] q) => (y) {
        a = DequantizeLinear(q, third) b = DequantizeLinear(w, seventh) p = MatMul(a, b) y = Sqrt(p) }"""
    constants = {"w": np.eye(16, dtype=np.int8) * 7, "third": np.float32(1 / 3), "seventh": np.float32(1 / 7)}
    model, q = text_model(text, constants=constants), np.arange(256, dtype=np.uint8).reshape(16, 16)
    np.testing.assert_array_equal(compile_for(None, model).run(q)[0], REFERENCE.run(model, [q])[0])


@pytest.mark.parametrize(
    "rest",
    [
        *(f"y = {op}(c)" for op in ("Relu", "LeakyRelu", "Elu", "Celu", "Selu", "Sigmoid", "Gelu", "HardSwish")),
        *(f"y = {op}(c)" for op in ("Softplus", "Softsign", "Mish", "Softmax", "LogSoftmax", "IsNaN")),
        "y = PRelu(c, three)",
        "p = Greater(c, zero) n = Mul(c, tiny) y = Where(p, c, n)",
        "y = InstanceNormalization<epsilon=1e-12>(c, gains, gains)",
        "y, scale, offset = DynamicQuantizeLinear(c)",
        "q = QuantizeLinear(c, six) r = DequantizeLinear(q, six) y = Floor(r)",
        "d = Conv(c, pointwise) y = Greater(d, zero)",
    ],
)
def test_what_makes_nothing_of_a_last_bit_costs_no_speed(rest):
    model = convolution(rest, gains=np.ones(32, np.float32), pointwise=random_array(8, 32, 1, 1))
    assert compile_for(None, model).count('"tk.transform"') == 2
