import itertools

import numpy as np
import pytest
from tests.support.compiling import REFERENCE
from tests.support.kernels import VECTOR_UNITS, compile_for
from tests.support.models import random_array, text_model

from tensorkiln.formats import format_named
from tensorkiln.ir.types import INT32
from tensorkiln.targets.target import resolve_target

FEATURES = format_named("pmaddubsw", INT32).features
UNITS = [
    x for x in ("sse", "avx2", "avx512") if FEATURES[VECTOR_UNITS[x].vector_bytes] in resolve_target().enabled_features
]
# The four weights that meet in one 16-bit sum: totals at the bound, just past it, and far past it.
EDGES = [(64, 64, 0, 0), (64, 0, 64, -64), (64, 64, 1, -64), (33, 32, 32, 32), (1, 64, 0, 64), (64, 64, 64, 64)]


def trained_weights(depth, columns, edges):
    random = np.random.default_rng(depth)
    weights = random.normal(0, 12, (depth, columns)).round().clip(-64, 64).astype(np.int8)
    for four, sign in itertools.islice(itertools.cycle(itertools.product(EDGES, (1, -1))), edges):
        first = 8 * random.integers(depth // 8) + 2 * random.integers(2)
        weights[first + np.array([0, 1, 4, 5]), random.integers(columns)] = sign * np.array(four)
    return weights


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [("N", 384, 100), (50, 8, 200), (64, 8192, 29), (700, 72, 300)])
def test_sums_are_exact_whichever_pairs_of_steps_would_overflow(unit, rows, depth, columns):
    weights = trained_weights(depth, columns, edges=24)
    text = f"(uint8[{rows}, {depth}] x) => (y) {{ y = MatMulInteger(x, w) }}"
    compiled = compile_for(unit, text_model(text, constants={"w": weights}))
    assert compiled.count("pairs_up_to") == 1
    for count in (1, 7, 39, 40, 301) if rows == "N" else (rows,):
        x = random_array(count, depth, dtype=np.uint8)
        x[::5], x[1::5], x[2::5] = 255, 255 * (np.arange(depth) % 8 != 5), 255 * (np.arange(depth) % 2)
        np.testing.assert_array_equal(compiled.run(x)[0], x.astype(np.int32) @ weights)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("attributes", ["pads=[1, 1, 1, 1], strides=[2, 2]", "dilations=[2, 2]"])
def test_a_convolution_pairs_the_steps_within_each_row_of_its_window(unit, attributes):
    # Filters that outgrow every unit's cache, so that a task has enough rows to sort for.
    weights = trained_weights(9 * 64, 480, edges=60).reshape(3, 3, 64, 480).transpose(3, 2, 0, 1)
    text = f"(uint8[1, 64, 19, 18] x) => (y) {{ y = ConvInteger<{attributes}>(x, w) }}"
    model, x = text_model(text, constants={"w": weights}), random_array(1, 64, 19, 18, dtype=np.uint8)
    x[..., :9, :] = 255
    compiled = compile_for(unit, model)
    assert any(operation.attributes.get("stage") == 1 for operation in compiled.loops.walk())
    np.testing.assert_array_equal(compiled.run(x), REFERENCE.run(model, [x]))


@pytest.mark.parametrize("unit", UNITS)
def test_weights_that_fill_their_range_are_not_sorted(unit):
    weights = np.random.default_rng(0).integers(-64, 65, (64, 64), np.int8)
    model = text_model("(uint8[N, 64] x) => (y) { y = MatMulInteger(x, w) }", constants={"w": weights})
    assert compile_for(unit, model).count("pairs_up_to") == 0
