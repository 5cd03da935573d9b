import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, build
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

CONSTANTS = {"two": np.float16(2), "epsilon": np.float16(1e-7), "last": [-1], "flat": [3, -1]}
NORMALISATIONS = {
    "layer": """m = ReduceMean(x, last) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last)
        e = Add(v, epsilon) d = Sqrt(e) y = Div(c, d)""",
    "root mean square": "s = Mul(x, x) v = ReduceMean(s, last) d = Sqrt(v) r = Reciprocal(d) y = Mul(x, r)",
    "through a reshape": "s = Mul(x, x) f = Reshape(s, flat) v = ReduceSum(f, last) d = Sqrt(v) y = Div(x, d)",
    "through a mask": """s = Mul(x, x) keep = Greater(x, two) w = Where(keep, s, epsilon)
        v = ReduceSum(w, last) e = Add(v, two) d = Sqrt(e) y = Div(x, d)""",
    "finished in floats": "s = Mul(x, x) f = Cast<to=1>(s) y = ReduceMean(f, last)",
}


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("kind", NORMALISATIONS)
def test_a_spelled_out_normalisation_of_halves_neither_overflows_nor_underflows(kind, level):
    x = random_array(3, 64) * np.float32([[1], [1e-4], [300]])
    x[0, 5] = 3000
    model = text_model(f"(float16[3, 64] x) => (y) {{ {NORMALISATIONS[kind]} }}", 21, constants=CONSTANTS)
    assert_matches_oracle(model, [x.astype(np.float16)], flags=[level])


def test_a_comparison_sees_what_a_half_holds():
    """The largest of the sums has been rounded on its way through TopK, and must still be among them."""
    text = "(float16[N] a, float16[N] b) => (y) { s = Add(a, b) top, at = TopK(s, one) y = GreaterOrEqual(s, top) }"
    compiled = build(text_model(text, constants={"one": [1]}))
    assert compiled.run([np.float16([2046, 1]), np.float16([0.75, 1])])[0].tolist() == [True, False]


def test_a_cast_to_a_half_still_rounds():
    text = "(float[2] x) => (y) { h = Cast<to=10>(x) s = Add(h, h) y = Cast<to=1>(s) }"
    assert build(text_model(text)).run([np.float32([2049, 1e5])])[0].tolist() == [4096, np.inf]


def test_weights_that_are_scaled_in_halves_stay_halves():
    text = "(float16[4, 96] x) => (y) { scaled = Mul(w, two) y = MatMul(x, scaled) }"
    model = text_model(text, constants={"w": random_array(96, 1280, dtype=np.float16), **CONSTANTS})
    constants = [line for line in compile_for(None, model).dumps["fuse"].splitlines() if "tk.constant" in line]
    assert [line.endswith("xf16>") for line in constants if "x96x" in line] == [True]
