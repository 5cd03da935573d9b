"""Attention's products in bytes."""

from unittest import mock

import numpy as np
import pytest
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

from tensorkiln.precision import choice

UNITS = ["sse", "avx2", "avx512+vnni", "neon"]


def in_bytes(unit, queries="M", keys="N", depth=32, heads=2):
    """Without data or a gain, as calibration would have it."""
    model = text_model(f"""(float[1, {queries}, {heads}, {depth}] q, float[1, {keys}, {heads}, {depth}] k,
        float[1, {keys}, {heads}, {depth}] v, float[{queries}, {keys}] mask) => (y) {{
        queries = Transpose<perm=[0, 2, 1, 3]>(q) keys = Transpose<perm=[0, 2, 3, 1]>(k) s = MatMul(queries, keys)
        masked = Add(s, mask) p = Softmax(masked) values = Transpose<perm=[0, 2, 1, 3]>(v) y = MatMul(p, values) }}""")
    with mock.patch.object(choice, "_gains_by_computed_bytes", return_value=True):
        compiled = compile_for(unit, model, "--precision=int8")
    assert [layer["format"] for layer in compiled.model.signature["precision"]["layers"]] == ["int8", "int8"]
    return compiled


def operands(queries, keys, depth=32, heads=2):
    q, k, v = (random_array(1, count, heads, depth, seed=at) for at, count in enumerate((queries, keys, keys)))
    return [q / np.float32(depth**0.5), k, v, np.zeros((queries, keys), np.float32)]


def error_of(compiled, q, k, v, mask):
    scores = np.einsum("bmhd,bnhd->bhmn", np.float64(q), k) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = np.einsum("bhmn,bnhd->bhmd", weights / weights.sum(-1, keepdims=True), v)
    (actual,) = run_guarded(compiled.model, [q, k, v, mask])
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def open_attention():
    return in_bytes("avx2")


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("sizes", [(197, 197, 64, 4), (9, 67, 18, 1)], ids=["tiled", "ragged"])
def test_both_products_err_as_bytes_do(unit, sizes):
    compiled = in_bytes(unit, *sizes)
    assert compiled.count("format = ") == compiled.count('"tk.contract"') == 2
    assert compiled.count('"tk.tiles"') == (sizes[0] == 197)
    assert 0.002 < error_of(compiled, *operands(*sizes)) < 0.025


def test_any_number_of_queries_and_keys(open_attention):
    for queries, keys in ((1, 1), (3, 2), (2, 3), (7, 5), (30, 33), (70, 130)):
        assert error_of(open_attention, *operands(queries, keys)) < 0.025
    assert open_attention.run(*operands(0, 4))[0].shape == (1, 2, 0, 32)
    assert not open_attention.run(*operands(3, 0))[0].any()


def test_a_masked_token_changes_no_bit(open_attention):
    q, k, v, mask = operands(12, 21)
    mask[:, [0, 20]] = -np.inf
    (before,) = open_attention.run(q, k, v, mask)
    k[:, [0, 20]], v[:, [0, 20]] = 1e6, -1e12
    np.testing.assert_array_equal(open_attention.run(q, k, v, mask)[0], before)


def test_many_light_weights_beside_a_heavy_one_still_count(open_attention):
    q, k, v, mask = operands(8, 2000)
    mask[:, 0], v[:, 1:] = 7, v[:, 1:] / 4 + 2
    assert error_of(open_attention, q / 4, k, v, mask) < 0.025


def test_the_sum_over_very_many_keys_does_not_wrap(open_attention):
    q, k, v, mask = operands(1, 200_001)
    assert error_of(open_attention, q * 0, k, v * 0 + 3, mask) < 0.001


@pytest.mark.parametrize("scale", [1e-25, 1e37])
def test_values_of_any_size(scale, open_attention):
    q, k, v, mask = operands(6, 40)
    assert error_of(open_attention, q, k, v * np.float32(scale), mask) < 0.025


@pytest.mark.parametrize("number", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_shows_in_its_own_head_alone(operand, number, open_attention):
    inputs = operands(6, 9)
    inputs[operand][0, 2, 1, 5] = number
    (y,) = open_attention.run(*inputs)
    assert np.isfinite(y[0, 0]).all() and not np.isfinite(y[0, 1, 2, 5])
