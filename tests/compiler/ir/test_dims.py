import itertools
import random

import numpy as np
import pytest

from tensorkiln.ir import dims
from tensorkiln.ir.dim_arrays import evaluate_dim

b, s, v = dims.symbol("b"), dims.symbol("s"), dims.symbol("_v")

STEPS = [
    (lambda x, y: x + y, lambda x, y: x + y),
    (lambda x, y: x - y, lambda x, y: x - y),
    (lambda x, y: x * y, lambda x, y: x * y),
    (dims.minimum, np.minimum),
    (dims.maximum, np.maximum),
    (dims.less, lambda x, y: (x < y) * 1),
    (dims.equal, lambda x, y: (x == y) * 1),
]


@pytest.mark.parametrize("seed", range(8))
def test_simplification_keeps_the_value_and_bounds_hold(seed):
    draw = random.Random(seed)
    rows = [(n, i, j, k) for n in (1, 2, 5) for i in range(n) for j in range(6) for k in (-7, 0, 3)]
    values = dict(zip(("s", "i0", "i1", "_v"), np.array(rows).T, strict=True))
    leaves = [(s, "s"), (dims.index_symbol("i0", s), "i0"), (dims.index_symbol("i1", 6), "i1"), (v, "_v")]
    for _ in range(150):
        pool = [(dim, values[name]) for dim, name in leaves]
        pool += [(n, np.full(len(rows), n)) for n in (-2, 1, 3, 6)]
        for _ in range(6):
            (x, xs), (y, ys) = draw.choice(pool[-3:] + pool[:4]), draw.choice(pool)
            if draw.random() < 0.4:
                divisor, by = draw.choice(
                    [(2, 2), (3, 3), (6, 6), (12, 12), (s, values["s"]), (6 * s, 6 * values["s"])]
                )
                dim, expected = draw.choice([(x // divisor, xs // by), (x % divisor, xs % by)])
            else:
                symbolic, numeric = draw.choice(STEPS)
                dim, expected = symbolic(x, y), numeric(xs, ys)
            assert np.all(evaluate_dim(dim, values) == expected), dim
            low, high = dims.bounds(dim)
            assert low <= expected.min() and expected.max() <= high, dim
            assert not dims.never_negative(dim) or expected.min() >= 0, dim
            pool.append((dim, expected))


@pytest.mark.parametrize("shape", [(b, s, 12, 32), (3, 1, 7, 5), (b, 4, s)])
def test_flattening_undoes_unflattening(shape):
    position = dims.index_symbol("i0", dims.product(shape))
    assert dims.flatten_index(dims.unflatten_index(position, shape), shape) == position


def test_a_reshape_that_splits_an_axis_needs_no_division():
    index = [dims.index_symbol(f"d{axis}", size) for axis, size in enumerate((b, s, 12, 32))]
    assert dims.reshape_index(index, (b, s, 12, 32), (b, s, 384)) == (index[0], index[1], 32 * index[2] + index[3])


def test_reshaped_indices_agree_with_numpy():
    shapes = [(24,), (2, 12), (4, 1, 6), (2, 3, 4), (1, 8, 3, 1), (6, 4)]
    for old, new in itertools.product(shapes, repeat=2):
        for index in np.ndindex(old):
            assert dims.reshape_index(index, old, new) == np.unravel_index(np.ravel_multi_index(index, old), new)


def test_the_open_size_of_a_reshape_divides_out():
    assert (b * (s + 1) * 64) // (b * (s + 1)) == 64


def test_a_slice_to_the_end_is_the_whole_axis():
    assert dims.minimum(s, 2**63 - 1) == s


def test_broadcasting_with_a_prefix_of_itself_keeps_a_size():
    assert dims.broadcast(dims.minimum(s, 512), s) == s
    assert dims.broadcast(dims.broadcast(b, s), b) == dims.broadcast(s, b)


def test_a_remembered_answer_is_not_given_for_another_range_of_the_same_name():
    assert dims.index_symbol("i0", 4) // 4 == 0
    assert dims.index_symbol("i0", 8) // 4 != 0
    assert (dims.less(dims.index_symbol("i0", 4), 4), dims.less(dims.index_symbol("i0", 8), 4) == 1) == (1, False)
    assert dims.maximum(True, 0) == 1 and repr(dims.maximum(1, 0)) == "1"
