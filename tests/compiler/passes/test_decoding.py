import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

SPELLED_OUT = """
    keys = Concat<axis=2>(past_k, k) values = Concat<axis=2>(past_v, v)
    turned = Transpose<perm=[0, 1, 3, 2]>(keys) scaled = Mul(turned, scale)
    raw = MatMul(q, scaled) masked = Add(raw, mask) weights = Softmax(masked) y = MatMul(weights, values)"""
WHOLE = "y, keys, values = Attention(q, k, v, mask, past_k, past_v)"


def decoder(body, heads, outputs="y, keys, values"):
    text = f"""(float[B, {heads}, S, 24] q, float[B, 2, S, 24] k, float[B, 2, S, 24] v, float[S, T] mask,
        float[B, 2, P, 24] past_k, float[B, 2, P, 24] past_v) => ({outputs}) {{ {body} }}"""
    return text_model(text, constants={"scale": np.float32(0.2)}, opset=23)


@pytest.mark.parametrize(
    ("body", "heads", "outputs", "forms"),
    [
        (SPELLED_OUT, 2, "y, keys, values", 2),
        (SPELLED_OUT, 2, "y, keys, values, scaled", 2),
        (SPELLED_OUT, 2, "y, keys, values, weights", 1),
        (SPELLED_OUT, 2, "y", 1),
        (WHOLE, 2, "y, keys, values", 2),
        (WHOLE, 6, "y, keys, values", 2),
        (WHOLE, 16, "y, keys, values", 2),
    ],
    ids=["spelled out", "keys shown", "weights shown", "no cache", "whole", "grouped", "large groups"],
)
def test_one_token_and_many_give_the_same_attention(body, heads, outputs, forms):
    model = decoder(body, heads, outputs)
    compiled = compile_for(None, model)
    assert compiled.count('"tk.if"') == forms - 1
    for batch, tokens, past in [(1, 1, 37), (3, 1, 1), (2, 2, 5), (1, 70, 100), (2, 1, 300)]:
        new, old = random_array(2, batch, 2, tokens, 24), random_array(2, batch, 2, past, 24)
        inputs = [random_array(batch, heads, tokens, 24), *new, random_array(tokens, past + tokens), *old]
        assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs))
