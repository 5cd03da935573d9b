"""Matrix products, Einstein sums and determinants, against NumPy."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call
from tests.support.models import random_array

static_and_dynamic = pytest.mark.parametrize("form", ["static", "dynamic"])

EQUATIONS = {
    "bhqd, bhkd -> bhqk": [(2, 3, 5, 4), (2, 3, 7, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "ab,cd,bc,dx->a": [(2, 3), (4, 5), (3, 4), (5, 6)],
    "iji,j->i": [(3, 4, 3), (4,)],
    "bA,": [(2, 3), ()],
    "i...,i...->...": [(3, 2, 5), (3, 2, 5)],
    "ij,jk->ki": [(2, 0), (0, 3)],
    "ij,jk": [(2, 1), (4, 3)],
}


@static_and_dynamic
def test_einsum_matches_numpy(form):
    operands = {equation: [random_array(*shape) for shape in shapes] for equation, shapes in EQUATIONS.items()}
    calls = [call("Einsum", *arrays, equation=equation) for equation, arrays in operands.items()]
    assert_calls_match(calls, form, expected=[np.einsum(equation, *arrays) for equation, arrays in operands.items()])


@pytest.mark.parametrize(
    ("equation", "phrase"),
    [
        ("ij", "1 terms for 2 operands"),
        ("i,jk", "the term 'i' for an operand of rank 2"),
        ("i1,jk", "not letters"),
        ("ij,kl->m", "'m' only in its output"),
        ("ij,kl->ii", "'i' twice in its output"),
        ("ij,jk", "'j' stands for both"),
    ],
)
def test_a_wrong_equation_is_explained(equation, phrase):
    assert_refused(call("Einsum", random_array(2, 3), random_array(2, 3), equation=equation), phrase)


def test_integer_products_are_exact_and_wrap():
    pairs = [
        (random_array(5, 9, dtype=dtype) * scale, random_array(9, 19, dtype=dtype) * scale)
        for dtype, scale in ((np.int32, 9999), (np.uint32, 9999), (np.int64, 2**28 + 1), (np.uint64, 2**28 + 1))
    ]
    narrow = random_array(7, 7, dtype=np.uint8)
    calls = [*(call("MatMul", *pair) for pair in pairs), call("Einsum", narrow, narrow, equation="ij,jk")]
    assert_calls_match(calls, "static", expected=[*(a @ b for a, b in pairs), narrow @ narrow])


def test_gemm_scales_integers_and_ignores_c_when_beta_is_zero():
    a, real = np.array([[3, 4], [5, 6]], np.uint32), random_array(2, 2)
    calls = [
        call("Gemm", a, a, a, alpha=2.0, beta=-1.0),
        call("Gemm", a, a, alpha=0.5, transA=1),
        call("Gemm", real, real, real * np.nan, beta=0.0),
    ]
    assert_calls_match(calls, "static", expected=[2 * a @ a - a, a.T @ a // 2, real @ real])


@static_and_dynamic
def test_determinants_pivot(form):
    batches = [
        random_array(2, 3, 9, 9),
        np.eye(4)[::-1].copy(),
        np.eye(3)[[1, 0, 2]],
        np.zeros((2, 2)),
        np.zeros((3, 0, 0)),
    ]
    calls = [call("Det", x) for x in batches]
    assert_calls_match(calls, form, expected=[np.asarray(np.linalg.det(x)) for x in batches])


@static_and_dynamic
def test_each_row_meets_its_groups(form):
    x, weights, bias = random_array(37, 10), random_array(6, 10, 21), random_array(6, 21)
    chosen = np.random.default_rng(0).choice([0, 2, 3, 5], (37, 3))
    expected = np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen]
    assert_calls_match([call("GroupedMatMul", x, weights, chosen, bias)], form, opset=29, expected=[expected])


@pytest.mark.parametrize("group", [-1, 2])
def test_a_group_out_of_range_is_an_error(group):
    entry = call("GroupedMatMul", random_array(1, 3), random_array(2, 3, 4), [[0, group]])
    assert_run_fails(entry, f"the group {group}", opset=29)
