"""A weight is in the library once, however many places use it."""

import json

import numpy as np
import pytest
from onnx import numpy_helper
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model

import tensorkiln

WIDE = 192


def matrix(rows=WIDE, columns=WIDE, seed=0):
    return random_array(rows, columns, seed=seed) / np.float32(rows**0.5)


def branched(first, second, inputs=f"float[n, {WIDE}] x, float[1, {WIDE}] row", **constants):
    """The first branch gives `a`, and the second `b`."""
    text = f"""(bool which, {inputs}) => (y) {{
        y = If(which) <then_branch = first () => (a) {{ {first} }}, else_branch = second () => (b) {{ {second} }}>
    }}"""
    return text_model(text, constants=constants)


def both_ways(*inputs):
    return [[np.array(which), *inputs] for which in (True, False)]


ROWS = both_ways(random_array(37, WIDE), random_array(1, WIDE, seed=1))


@pytest.fixture
def check(tmp_path):
    def check(model, input_lists, once, *flags, **tolerance):
        """`once` are the arrays that the library may hold, besides a little padding."""
        tensorkiln.compile(model, tmp_path / "model.so", flags=list(flags), bundle=tmp_path / "bundle")
        compiled = tensorkiln.load(tmp_path / "model.so")
        for inputs in input_lists:
            assert_outputs(compiled.run(inputs), ONNX_RUNTIME.run(model, inputs), of_largest=1e-5, **tolerance)
        manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
        assert manifest["memory"]["weights_bytes"] <= 1.15 * sum(array.nbytes for array in once)

    return check


@pytest.mark.parametrize("level", ["-O1", "-O3"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a = MatMul(x, w)", "r = Relu(x) b = MatMul(r, w)"),
        ("a = MatMul(x, w)", "b = MatMul(row, w)"),
        ("t = Transpose(w) a = MatMul(x, t)", "u = Transpose(w) b = MatMul(row, u)"),
        ("t = Transpose(w) a = MatMul(x, t)", "b = Gemm<transB = 1>(row, w)"),
    ],
)
def test_a_weight_that_both_branches_multiply_by(check, first, second, level):
    check(branched(first, second, w=matrix()), ROWS, [matrix()], level)


def test_one_whose_panels_are_padded(check):
    w = matrix(columns=1001)
    check(branched("a = MatMul(x, w)", "b = MatMul(row, w)", w=w), ROWS, [w])


@pytest.mark.parametrize("is_equal", [True, False])
def test_initializers_that_each_branch_holds_for_itself(check, is_equal):
    model, w, other = branched("a = MatMul(x, v)", "b = MatMul(row, u)"), matrix(), matrix()
    other[5, 7] += 0 if is_equal else 1
    for branch, name, array in zip(model.graph.node[0].attribute, "vu", (w, other), strict=True):
        branch.g.initializer.append(numpy_helper.from_array(array, name))
    check(model, ROWS, [w] if is_equal else [w, other])


def test_weights_that_are_kept_narrow(check):
    q = np.random.default_rng(0).integers(-63, 64, (WIDE, 512), np.int8)
    sides = [f"w{y} = DequantizeLinear(q, s) {y} = MatMul({x}, w{y})" for x, y in (("x", "a"), ("row", "b"))]
    model = branched(*sides, q=q, s=np.float32(0.01))
    check(model, ROWS, [q], atol=0.3)


def test_a_convolutions_filters_on_two_sizes_of_image(check):
    w, images = random_array(128, 64, 1, 1), [random_array(1, 64, side, side) for side in (14, 1)]
    model = branched("a = Conv(x, w)", "b = Conv(z, w)", "float[1, 64, 14, 14] x, float[1, 64, 1, 1] z", w=w)
    check(model, both_ways(*images), [w])


def stack_of(name, x, layers):
    steps = (f"{name}p{at} = MatMul({name}{at}, w{at}) {name}{at + 1} = Tanh({name}p{at})" for at in layers)
    return f"{name}{layers[0]} = Abs({x}) {' '.join(steps)} {name} = Neg({name}{layers[-1] + 1})"


@pytest.mark.parametrize("layers", [range(12), range(3, 12), range(7, 8)])
def test_a_stack_of_layers_and_some_of_them_in_the_other_branch(check, layers):
    weights = {f"w{at}": matrix(seed=at) for at in range(12)}
    check(branched(stack_of("a", "x", range(12)), stack_of("b", "row", layers), **weights), ROWS, weights.values())


def test_a_weight_before_a_loop_and_in_it(check):
    text = f"""(float[n, {WIDE}] x, int64 trips) => (y) <bool go = {{1}}, int64[1] first = {{0}}> {{
        last = Loop(trips, go, start) <body = b (int64 i, bool c, float[1, {WIDE}] v) => (bool d, float[1, {WIDE}] u) {{
            d = Identity(c) u = MatMul(v, w) }}>
        p = MatMul(x, w)
        y = Add(p, last)
    }}"""
    model = text_model(text, constants={"w": matrix(), "start": random_array(1, WIDE)})
    check(model, [[random_array(9, WIDE), np.array(3)]], [matrix()])


def test_a_weight_after_a_rank_that_depends_on_the_input(check):
    model = text_model(
        f"(float[n, 1, {WIDE}] x) => (y) {{ s = Squeeze(x) y = MatMul(s, w) }}", constants={"w": matrix()}
    )
    check(model, [[random_array(n, 1, WIDE)] for n in (1, 3)], [matrix()])


@pytest.mark.parametrize("words", [1024, 1001])
@pytest.mark.parametrize(
    ("dtype", "nodes"),
    [
        (np.float32, "h = Gather(e, ids) t = Transpose(e) y = MatMul(h, t)"),
        (np.float32, "h = Gather(e, ids) y = Gemm<transB = 1>(h, e)"),
        (np.float32, "t = Transpose(e) c = Gather<axis = 1>(t, ids) h = Transpose(c) y = MatMul(h, t)"),
        (np.float16, "g = Gather(e, ids) h = Cast<to = 1>(g) w = Cast<to = 1>(e) y = Gemm<transB = 1>(h, w)"),
    ],
)
def test_an_embedding_that_is_tied_to_the_last_product(check, words, dtype, nodes):
    e = matrix(words, 128).astype(dtype)
    model = text_model(f"(int64[n] ids) => (y) {{ {nodes} }}", constants={"e": e})
    check(model, [[np.arange(-words, words)], [np.array([words - 1])]], [e])


def test_a_table_that_one_branch_looks_up_and_the_other_multiplies_by(check):
    e = matrix(1001)
    model = branched("a = Gather(e, ids)", "b = Gemm<transB = 1>(x, e)", f"int64[m] ids, float[n, {WIDE}] x", e=e)
    check(model, both_ways(np.arange(1001), random_array(3, WIDE)), [e])


def test_a_table_of_which_a_product_takes_only_a_part_is_kept(check):
    nodes = "h = Gather(e, ids) part = Slice(e, start, end) y = Gemm<transB = 1>(h, part)"
    e = matrix(1024, 128)
    model = text_model(f"(int64[n] ids) => (y) {{ {nodes} }}", constants={"e": e, "start": [0], "end": [512]})
    check(model, [[np.arange(1024)]], [e, e[:512]])
