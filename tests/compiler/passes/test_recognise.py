"""However a model spells a composite, it gets the same kernels."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

ROWS, DEPTH = 6, 96
NUMBERS = {"one": 1, "scale": 0.02, "point": 3, "epsilon": 1e-5, "low": 0, "high": 255}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "last": [-1],
    "first": [0],
    "flat": [ROWS * DEPTH],
    "whole": [ROWS, DEPTH],
    "zero": np.uint8(3),
    "w": random_array(DEPTH, 64) / 8,
    "k": random_array(DEPTH, 64, dtype=np.int8) // 2,
    "g": random_array(DEPTH),
}
FLOATS, BYTES = f"float[{ROWS}, {DEPTH}] x", f"uint8[{ROWS}, {DEPTH}] x"
_WEIGHTS = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, last)"
_SOFTMAX = ["v = Softmax(x)", f"{_WEIGHTS} v = Div(e, t)", f"{_WEIGHTS} r = Reciprocal(t) v = Mul(e, r)"]
_ROOT = "q = Mul({0}, {0}) n = ReduceMean(q, last) a = Add(n, epsilon) r = Sqrt(a)"
_CENTRED = f"m = ReduceMean(x, last) d = Sub(x, m) {_ROOT.format('d')}"
_BY_BYTES = "u = DequantizeLinear(k, scale) y = MatMul(v, u)"
# The input, what follows `v`, and the ways to spell `v`. The first is the operator.
COMPOSITES = {
    "softmax": (FLOATS, "y = Neg(v)", _SOFTMAX),
    "attention": (FLOATS, "y = MatMul(v, w)", _SOFTMAX),
    "standardise": (
        FLOATS,
        "y = MatMul(v, w)",
        [
            "v = LayerNormalization<epsilon=1e-5>(x, g)",
            f"{_CENTRED} s = Div(d, r) v = Mul(s, g)",
            f"{_CENTRED} i = Div(one, r) s = Mul(d, i) v = Mul(s, g)",
        ],
    ),
    "root mean square": (
        FLOATS,
        "y = MatMul(v, w)",
        [
            "v = RMSNormalization<epsilon=1e-5>(x, g)",
            f"{_ROOT.format('x')} s = Div(x, r) v = Mul(s, g)",
            f"{_ROOT.format('x')} i = Reciprocal(r) s = Mul(x, i) v = Mul(s, g)",
        ],
    ),
    "dequantise": (
        BYTES,
        _BY_BYTES,
        [
            "v = DequantizeLinear(x, scale)",
            "f = Cast<to=1>(x) v = Mul(f, scale)",
            "i = Cast<to=6>(x) f = Cast<to=1>(i) v = Mul(f, scale)",
        ],
    ),
    "dequantise about a point": (
        BYTES,
        _BY_BYTES,
        [
            "v = DequantizeLinear(x, scale, zero)",
            "f = Cast<to=1>(x) d = Sub(f, point) v = Mul(d, scale)",
            "i = Cast<to=6>(x) z = Cast<to=6>(zero) d = Sub(i, z) f = Cast<to=1>(d) v = Mul(f, scale)",
        ],
    ),
    "quantise": (
        FLOATS,
        f"v = DequantizeLinear(b, scale, zero) {_BY_BYTES}",
        [
            "b = QuantizeLinear(x, scale, zero)",
            "d = Div(x, scale) r = Round(d) a = Add(r, point) c = Clip(a, low, high) b = Cast<to=2>(c)",
        ],
    ),
}
# Each pair cancels.
VIEWS = [
    ("Transpose({})", "Transpose({})"),
    ("Unsqueeze({}, first)", "Squeeze({}, first)"),
    ("Reshape({}, flat)", "Reshape({}, whole)"),
]
_NODE = re.compile(r"(\w+) = (\w+(?:<.*?>)?)\((.*?)\)")
_STATISTICS = frozenset("mtnariz")


def disguised(nodes, draw):
    """With operands swapped where they commute, and values passed through views."""

    def disguise(node):
        name, operator, operands = node[1], node[2], node[3].split(", ")
        operands = operands[::-1] if operator in ("Add", "Mul") and draw(st.booleans()) else operands
        call = f"{operator}({', '.join(operands)})"
        view = draw(st.sampled_from([None, *(VIEWS[:2] if name in _STATISTICS else VIEWS)]))
        if view is None:
            return f"{name} = {call}"
        return f"{name}0 = {call} {name}1 = {view[0].format(f'{name}0')} {name} = {view[1].format(f'{name}1')}"

    return _NODE.sub(disguise, nodes)


def build(inputs, nodes):
    constants = {name: value for name, value in CONSTANTS.items() if re.search(rf"[(, ]{name}[,)]", nodes)}
    model = text_model(f"({inputs}) => (y) {{ {nodes} }}", 23, constants=constants)
    return model, compile_for(None, model)


def kernels(compiled):
    return re.findall(r'"tk\.(?!view|reshape|constant)(\w+)"', compiled.dumps["fuse"])


@pytest.fixture(scope="module", params=COMPOSITES)
def composite(request):
    inputs, after, spellings = COMPOSITES[request.param]
    return inputs, after, spellings, kernels(build(inputs, f"{spellings[0]} {after}")[1])


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_commuted_viewed_and_spelled_out_forms_get_the_operator_s_kernels(composite, data):
    inputs, after, spellings, expected = composite
    model, compiled = build(inputs, f"{disguised(data.draw(st.sampled_from(spellings[1:])), data.draw)} {after}")
    assert kernels(compiled) == expected
    x = random_array(ROWS, DEPTH, dtype=np.uint8 if inputs == BYTES else np.float32)
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "m = ReduceMax(x, first) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, last) v = Div(e, t)",
        "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) o = Exp(x) t = ReduceSum(o, last) v = Div(e, t)",
        "q = Mul(x, x) n = ReduceSum(q, last) h = Div(n, high) a = Add(h, epsilon) r = Sqrt(a) v = Div(x, r)",
    ],
    ids=["another axis", "another total", "another count"],
)
def test_a_near_miss_keeps_its_own_meaning(nodes):
    (model, compiled), x = build(FLOATS, f"{nodes} y = MatMul(v, w)"), random_array(ROWS, DEPTH)
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize("spelling", ["v = Cast<to=1>(x)", "f = Cast<to=1>(x) v = Mul(scale, f)"])
def test_a_direct_cast_of_bytes_gets_an_integer_format(spelling):
    (model, compiled), x = build(BYTES, f"{spelling} {_BY_BYTES}"), random_array(ROWS, DEPTH, dtype=np.uint8)
    assert compiled.count("format = ") == 1
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)
