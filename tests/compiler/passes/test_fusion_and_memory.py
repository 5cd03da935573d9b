import re

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

import tensorkiln


def checked(model, *inputs):
    compiled = compile_for(None, model)
    assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, list(inputs)), atol=1e-4)
    return compiled


def test_a_residual_block_is_channels_last_between_one_transposition_at_each_end():
    text = """(float[1, 16, 6, 6] x) => (y) {
        a = Conv(x, w) b = Relu(a) c = Conv(b, w) d = Add(c, b) e = Relu(d) y = Conv(e, w) }"""
    compiled = checked(text_model(text, constants={"w": random_array(16, 16, 1, 1) / 4}), random_array(1, 16, 6, 6))
    assert (compiled.count('"tk.fused"'), compiled.count('"tk.copy"')) == (5, 2)


def test_parts_are_computed_in_their_place_in_a_concatenation():
    text = "(float[9, 32] x) => (y) { a = MatMul(x, w) b = Relu(a) c = Exp(x) y = Concat<axis=1>(c, b, c) }"
    compiled = checked(text_model(text, constants={"w": random_array(32, 48)}), random_array(9, 32))
    assert compiled.count('"tk.fused"') == 2
    assert "memcpy" not in compiled.dumps["llvm"]


def test_a_long_chain_reuses_its_memory_and_its_kernel():
    layers = " ".join(f"p{at} = MatMul(x{at}, w) x{at + 1} = Tanh(p{at})" for at in range(12))
    model = text_model(f"(float[8, 32] x0) => (x12) {{ {layers} }}", constants={"w": random_array(32, 32) / 6})
    compiled = checked(model, random_array(8, 32))
    assert re.findall(r"tk.arena_bytes = (\d+)", compiled.dumps["plan"]) == [str(2 * 8 * 32 * 4)]
    assert compiled.count("define internal", after="llvm") == 1


def test_a_value_read_in_a_loop_lives_until_the_loop_ends():
    text = """(float[64] x, int64 n) => (y) {
        outer = Softmax(x)
        y = Loop(n, "", x) <body = step (int64 i, bool go, float[64] sum) => (bool again, float[64] next) {
            again = Identity(go) scaled = Mul(sum, outer) turned = Softmax(scaled) half = Slice(turned, start, stop)
            both = Concat<axis=0>(half, half) next = Add(both, sum) }> }"""
    checked(text_model(text, constants={"start": [16], "stop": [48]}), random_array(64), np.array(5))


def test_an_output_is_not_written_before_its_size_is_checked():
    text = "(float[N] x, float[K] k) => (y, z) { r = Relu(x) z = NonZero(k) [square] y = Reshape(r, shape) }"
    compiled = checked(text_model(text, constants={"shape": [2, 2]}), random_array(4), random_array(3))
    with pytest.raises(tensorkiln.RunError, match="square"):
        compiled.run(random_array(4_000_000), random_array(3))


def test_chains_that_meet_run_as_one_kernel_unless_another_needs_them():
    text = "(float[70, 90] x, float[70, 90] z) => ({}) {{ a = Exp(x) b = Neg(a) c = Tanh(z) y = Mul(b, c) }}"
    inputs = random_array(70, 90), random_array(70, 90, seed=1)
    assert checked(text_model(text.format("y")), *inputs).count('"tk.fused"') == 1
    assert checked(text_model(text.format("y, a")), *inputs).count('"tk.fused"') == 2


@pytest.mark.parametrize(("update", "copies"), [("Identity(row)", 0), ("ReduceMax(table, axes)", 1)])
def test_a_loop_scatters_in_place_into_what_nothing_else_reads(update, copies):
    text = f"""(float[40, 8] x, float[1, 8] row, int64 n) => (y) {{
        y = Loop(n, "", x) <body = step (int64 i, bool go, float[40, 8] table) => (bool again, float[40, 8] next) {{
            again = Identity(go) at = Reshape(i, one) new = {update} next = ScatterND(table, at, new) }}> }}"""
    x, before = random_array(40, 8), random_array(40, 8)
    compiled = checked(text_model(text, constants={"one": [1, 1], "axes": [0]}), x, random_array(1, 8), np.array(7))
    assert len(re.findall(r'"tk.copy"[^\n]*40x8', compiled.dumps["fuse"])) == copies
    np.testing.assert_array_equal(x, before)


def test_a_long_computed_size_equals_itself_after_a_concatenation():
    text = """(float[4, 2] x, int64[1] axis) => (y) {
        cut = Slice(x, start, stop, axis, step) both = Concat<axis=1>(cut, cut) y = ReduceLogSumExp(both) }"""
    checked(text_model(text, constants={"start": [0], "stop": [9], "step": [3]}), random_array(4, 2), np.array([1]))


def test_a_reshape_that_an_empty_size_makes_ambiguous_is_an_error():
    text = """(float[3, 5, N] x) => (y) {
        last = Shape<start=2>(x) shape = Concat<axis=0>(open, last) y = Reshape(x, shape) }"""
    compiled = checked(text_model(text, constants={"open": [-1]}), random_array(3, 5, 2))
    with pytest.raises(tensorkiln.RunError, match="ambiguous for an empty tensor"):
        compiled.run(random_array(3, 5, 0))


def residual_block(addend):
    text = f"""(float[32, 32] x) => (y) {{
        a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) {addend} d = Add(c, addend) y = MatMul(d, w) }}"""
    return text_model(text, constants={"w": random_array(32, 32) / 6})


@pytest.mark.parametrize(
    ("addend", "tensors"),
    [
        ("addend = Identity(a)", 2),
        ("addend = Transpose(a)", 3),
        ("turned = Transpose(a) addend = Add(a, turned)", 3),
    ],
)
def test_a_sum_is_stored_over_an_addend_that_is_read_only_in_its_own_place(addend, tensors):
    compiled = checked(residual_block(addend), random_array(32, 32))
    assert re.findall(r"tk.arena_bytes = (\d+)", compiled.dumps["plan"]) == [str(tensors * 32 * 32 * 4)]


def test_the_rows_of_a_product_are_never_stored_over():
    text = "(float[40, 256] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) c = Add(a, b) y = MatMul(c, w) }"
    checked(text_model(text, constants={"w": random_array(256, 256) / 16}), random_array(40, 256))
