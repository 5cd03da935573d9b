"""An ONNX file's declared shapes are hints."""

import re
from itertools import product

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, assert_outputs, build, rejection_of, warnings_of
from tests.support.models import random_array, text_model

from tensorkiln import RunError

WEIGHTS = {
    "w": random_array(8, 8),
    "rest": np.array([-1]),
    "last": np.array([-1]),
    "second": np.array([1]),
    "first": np.array([0]),
    "eight": np.array([8]),
}


def model(text):
    return text_model(text, 17, constants={name: x for name, x in WEIGHTS.items() if re.search(rf"\b{name}\b", text)})


def rows(*counts):
    return [random_array(count, 8, seed=seed) for seed, count in enumerate(counts)]


ANY_SIZES, BROADCASTING = [(3, 3), (2, 5), (0, 4), (1, 3)], [(3, 3), (1, 4), (4, 1), (1, 1), (0, 1)]
USES = {
    "joined": ("y = Concat<axis=0>(a, b)", ANY_SIZES),
    "multiplied": ("t = Transpose(b) y = MatMul(a, t)", ANY_SIZES),
    "measured": ("s = Shape(a) t = Shape(b) y = Sub(s, t)", ANY_SIZES),
    "one unused": ("y = Relu(b)", ANY_SIZES),
    "added": ("y = Add(a, b)", BROADCASTING),
    "added after products": ("p = MatMul(a, w) q = MatMul(b, w) y = Add(p, q)", BROADCASTING),
    "expanded": ("s = Shape(b) y = Expand(a, s)", BROADCASTING),
    "scaled": ("m = ReduceMax<axes=[1]>(b) y = Mul(a, m)", BROADCASTING),
    "a product scaled": ("p = MatMul(a, w) m = ReduceMax<axes=[1]>(b) y = Mul(p, m)", BROADCASTING),
    "scores masked": (
        """p = MatMul(a, w) q = Unsqueeze(p, last) k = Transpose<perm=[0, 2, 1]>(q) s = MatMul(q, k)
        m = Unsqueeze(b, second) y = Add(s, m)""",
        [(3, 3), (3, 1)],
    ),
    "reshaped": ("n = Shape<end=1>(b) s = Concat<axis=0>(n, rest) y = Reshape(a, s)", [(3, 3), (4, 2), (1, 4)]),
    "a product cut into choices": (
        "p = MatMul(a, w) n = Shape<end=1>(b) s = Concat<axis=0>(n, rest, eight) y = Reshape(p, s)",
        [(3, 3), (6, 2)],
    ),
}


@pytest.mark.parametrize("use", USES)
def test_axes_of_one_name_may_differ(use):
    nodes, sizes = USES[use]
    assert_matches_oracle(model(f"(float[N, 8] a, float[N, 8] b) => (y) {{ {nodes} }}"), *(rows(*n) for n in sizes))


def test_one_input_may_use_a_name_twice():
    assert_matches_oracle(model("(float[S, S] x) => (y) { y = Transpose(x) }"), [random_array(2, 5)])


def test_a_name_that_every_axis_has_matches_none_with_another():
    nodes = "p = MatMul(x, w) n = Shape(mask) s = Concat<axis=0>(n, eight) y = Reshape(p, s)"
    reshaping = model(f"(float[D, D, 8] x, float[D, D] mask) => (y) {{ {nodes} }}")
    assert_matches_oracle(reshaping, [random_array(2, 3, 8), random_array(2, 3)])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis=1>(past, x)",
        "p = MatMul(x, w) old = Neg(past) y = Concat<axis=1>(old, p)",
        "p = MatMul(x, w) k = Concat<axis=1>(past, p) t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(p, t) "
        "a = Softmax(s) y = MatMul(a, k)",
    ],
)
def test_an_empty_cache_need_not_have_the_batch_size(nodes):
    joining, x = model(f"(float[B, P, 8] past, float[B, S, 8] x) => (y) {{ {nodes} }}"), random_array(3, 2, 8)
    assert_matches_oracle(joining, *([random_array(*sizes, 8), x] for sizes in ((1, 0), (0, 0), (5, 0), (3, 4))))
    with pytest.raises(RunError, match=r"\[1, 4, 8\] and \[3, 2, 8\] cannot be joined"):
        build(joining).run([random_array(1, 4, 8), x])


@pytest.mark.parametrize("parts", ["nothing, x", "x, nothing"])
def test_an_empty_constant_keeps_the_batch_that_it_was_traced_with(parts):
    text = f"(float[B, S, 8] x) => (y) {{ y = Concat<axis=1>({parts}) }}"
    joining = text_model(text, 17, constants={"nothing": random_array(1, 0, 8)})
    assert_matches_oracle(joining, [random_array(3, 2, 8)], [random_array(1, 0, 8)])


def test_any_of_four_may_be_the_one_that_the_others_broadcast_to():
    summing = model("(float[N, 8] a, float[N, 8] b, float[N, 8] c, float[N, 8] d) => (y) { y = Sum(a, b, c, d) }")
    assert_matches_oracle(summing, *(rows(*counts) for counts in product((1, 3), repeat=4)))


@pytest.mark.parametrize(
    ("nodes", "sizes", "message"),
    [
        ("y = Add(a, b)", (2, 3), r"\(Add\): the shapes \[2, 8\] and \[3, 8\] do not broadcast"),
        ("y = Concat<axis=1>(a, b)", (1, 3), r"\(Concat\): the shapes \[1, 8\] and \[3, 8\] cannot be joined"),
        (USES["scores masked"][0], (1, 3), r"\(Add\): the shapes \[1, 8, 8\] and \[3, 1, 8\] do not broadcast"),
        ("p = MatMul(a, w) s = Shape(b) y = Reshape(p, s)", (2, 3), r"\(Reshape\): .* \[2, 8\] is given a size of 3"),
    ],
)
def test_an_operator_that_needs_them_equal_says_so(nodes, sizes, message):
    with pytest.raises(RunError, match=message):
        build(model(f"(float[N, 8] a, float[N, 8] b) => (y) {{ {nodes} }}")).run(rows(*sizes))


@pytest.mark.parametrize("operands", ["long70, product", "product, long70"])
def test_scores_keep_their_batch_however_long_the_way_to_their_other_operand(operands):
    chain = " ".join(f"long{step + 1} = Sin(long{step})" for step in range(70))
    queries = f"long0 = Relu(a) {chain} product = MatMul(a, w) p = Add({operands})"
    nodes = USES["scores masked"][0].replace("p = MatMul(a, w)", queries)
    with pytest.raises(RunError, match="do not broadcast"):
        build(model(f"(float[N, 8] a, float[N, 8] b) => (y) {{ {nodes} }}")).run(rows(1, 3))


def test_a_loop_s_state_is_broadcast_to_an_input_of_its_name():
    looping = model("""(int64 n, float[N, 8] state, float[N, 8] x) => (final) {
        final = Loop(n, "", state) <body = b (int64 i, bool go, float[?, 8] s) => (again, next) {
            again = Identity(go) p = MatMul(s, w) q = Add(p, x) next = Tanh(q) }> }""")
    assert_matches_oracle(looping, *([np.array(trips), *rows(*n)] for trips in (0, 2) for n in BROADCASTING))
    assert build(looping).signature["outputs"][0]["type"]["shape"] == ["N", 8]


def test_the_signature_keeps_the_names():
    signature = build(model("(float[N, 8] a, float[N, 8] b) => (y) { y = Add(b, a) }")).signature
    assert [port["type"]["shape"] for port in signature["inputs"] + signature["outputs"]] == [["N", 8]] * 3


def test_the_flag_may_fix_axes_of_one_name_to_different_sizes():
    joining = model("(float[N, 8] a, float[N, 8] b, float[N, 8] c) => (y) { y = Concat<axis=0>(a, b, c) }")
    signature = build(joining, "--input-shape=a:2x8", "--input-shape=b:5x8").signature
    assert signature["outputs"][0]["type"]["shape"] == [9, 8]


@pytest.mark.parametrize("declared", ["float[1, 8]", "float[4]", "float[4, 8, 1]"])
def test_a_stale_output_shape_is_a_warning(declared):
    stale, x = model(f"(float[4, 8] x) => ({declared} y) {{ y = Neg(x) }}"), random_array(4, 8)
    assert [found.code for found in warnings_of(stale)] == ["stale-declaration"]
    assert_outputs(build(stale).run([x]), [-x])


def test_sizes_from_data_do_not_answer_to_a_declaration():
    reshaping = model("(float[4, 8] x, int64[2] s) => (float[2, 16] y) { y = Reshape(x, s) }")
    assert build(reshaping).run([random_array(4, 8), np.array([8, 4])])[0].shape == (8, 4)


def test_an_output_s_element_type_must_hold():
    (found,) = rejection_of(model("(float[4] x) => (int32[4] y) { y = Neg(x) }")).diagnostics
    assert found.code == "type-mismatch"


@pytest.mark.parametrize("length", [1, 2])
def test_a_slice_of_so_many_elements_has_a_known_length(length):
    constants = {"length": np.array([length])}
    text = """(float[3, 4] x, int64[N] list, int64[1] i) => (y) {
        j = Add(i, length) ends = Slice(list, i, j) starts = Sub(ends, ends) y = Slice(x, starts, ends) }"""
    slicing, given = text_model(text, 17, constants=constants), [random_array(3, 4), np.array([2, 1, 3])]
    assert_matches_oracle(slicing, *([*given, np.array([i])] for i in (0, 1, -3)))
    with pytest.raises(RunError, match=f"must list {length} sizes or axes, but has 0"):
        build(slicing).run([*given, np.array([3])])


def test_a_slice_of_one_size_may_be_joined_to_others():
    text = """(float[B, S, 4] x, int64[1] i) => (y) { one = Constant<value_ints=[1]>() j = Add(i, one)
        all = Shape(x) size = Slice(all, i, j) s = Concat<axis=0>(rest, size) y = Reshape(x, s) }"""
    assert_matches_oracle(model(text), *([random_array(2, 3, 4), np.array([i])] for i in (0, 2, -2)))


@pytest.mark.parametrize(
    "nodes",
    ["y = Concat<axis=0>(a, b)", "y = MatMul(a, b)", "z = NonZero(a) y = Gemm(b, b, b)"],
)
@pytest.mark.parametrize("size", ["?", "N", '"batch size"'])
def test_no_message_shows_a_symbol_of_ours(nodes, size):
    error = rejection_of(model(f"(float[{size}, {size}, 3] a, float[{size}, 4, 5, 2] b) => (y) {{ {nodes} }}"))
    assert not re.search(r"\b(n|_v)\d+\b", str(error))
    assert size.strip('"') in str(error)
