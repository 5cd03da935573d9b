import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, REFERENCE, assert_outputs, rejection_of
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

SPELLINGS = {
    "whole": "p = Softmax(s)",
    "guarded": "raw = Softmax(s) bad = IsNaN(raw) p = Where(bad, zero, raw)",
    "in pieces": "m = ReduceMax(s, last) d = Sub(s, m) e = Exp(d) t = ReduceSum(e, last) p = Div(e, t)",
    "safe": "raw = Softmax(s) off = Equal(s, hidden) all = ReduceMin(off, last) p = Where(all, zero, raw)",
    "safe by negation": "raw = Softmax(s) off = Equal(s, hidden) on = Not(off) any = ReduceMax(on, last)"
    " all = Not(any) p = Where(all, zero, raw)",
}


def attention(softmax, outputs="y"):
    text = f"(float[2, 9, T] s, float[2, T, 20] v) => ({outputs}) {{ {softmax} y = MatMul(p, v) }}"
    return text_model(text, constants={"zero": np.float32(0), "hidden": np.float32(-np.inf), "last": [-1]})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_masked_and_broken_rows_are_as_the_model_has_them(spelling):
    model = attention(SPELLINGS[spelling])
    compiled = compile_for(None, model)
    assert compiled.count('"tk.lifted_exp"') == 1
    scores, values = random_array(2, 9, 37) * 30, random_array(2, 37, 20)
    scores[0, 0], scores[0, 1, 5:], scores[0, 2, 7], scores[0, 3, 36] = -np.inf, -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_outputs(compiled.run(scores, values), REFERENCE.run(model, [scores, values]), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(compiled.run(scores[..., :0], values[:, :0])[0], np.zeros((2, 9, 20)))


@pytest.mark.parametrize(("softmax", "outputs"), [("p = Softmax(s)", "y, p"), ("p = Softmax<axis=1>(s)", "y")])
def test_any_other_softmax_is_left_alone(softmax, outputs):
    assert compile_for(None, attention(softmax, outputs)).count('"tk.lifted_exp"') == 0


EXTREMES = {
    "spelled out": "t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)",
    "operator": "y = Attention<scale=1.0>(q, k, v)",
}


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("spelling", EXTREMES)
def test_huge_values_do_not_overflow_and_tiny_weights_still_count(spelling, level):
    text = f"(float[1, 2, 5, 1] q, float[1, 1, T, 1] k, float[1, 1, T, 8] v) => (y) {{ {EXTREMES[spelling]} }}"
    compiled = compile_for(None, text_model(text), level)
    assert compiled.count('"tk.lifted_exp"') == (level == "-O3")
    for scores, values in [
        ([0] * 300, [1e37] * 300),
        ([0] * 300, [-3e38] * 300),
        ([0, -80], [0, 1e37]),
        ([0, -72, -np.inf], [0, 1, 1e30]),
        ([0, 1, 2], [1e-36] * 3),
        ([0, -20], [1, np.inf]),
    ]:
        k, v = np.float32(scores).reshape(1, 1, -1, 1), np.float32(values).reshape(1, 1, -1, 1).repeat(8, -1)
        weights = np.exp(np.float64(scores) - max(scores))
        (y,) = compiled.run(np.ones((1, 2, 5, 1), np.float32), k, v)
        np.testing.assert_allclose(y, weights / weights.sum() @ np.float64(values), rtol=1e-5)


def test_gelu_gives_a_product_no_subnormal_operands():
    model = text_model(
        "(float[400, 1] x, float[16, 16] v) => (y) { h = MatMul(x, w) g = Gelu(h) y = MatMul(g, v) }",
        constants={"w": np.ones((1, 16), "f")},
    )
    x = np.linspace(-20, 0, 400, dtype=np.float32).reshape(400, 1)
    (y,) = compile_for(None, model).run(x, np.eye(16, dtype=np.float32))
    assert y.any() and np.abs(y[y != 0]).min() > 1e-10


@pytest.mark.parametrize(("queries", "tiled"), [(300, 1), (3, 0)])
def test_long_grouped_queries_are_tiled(queries, tiled):
    text = f"""(float[1, 6, {queries}, 16] q, float[1, 2, 310, 16] k, float[1, 2, 310, 16] v) => (y) {{
        y = Attention<is_causal=1>(q, k, v) }}"""
    model, inputs = text_model(text, opset=23), [random_array(1, 6, queries, 16), *random_array(2, 1, 2, 310, 16)]
    compiled = compile_for(None, model)
    assert compiled.count('"tk.tiles"') == tiled
    assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs))


def test_queries_without_a_key_head_are_refused():
    text = "(float[1, 2, 3, 4] q, float[1, 0, 3, 4] k) => (y) { y = Attention(q, k, k) }"
    assert "cannot share 0 key heads" in str(rejection_of(text_model(text, opset=23)))
