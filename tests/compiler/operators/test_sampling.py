"""Random operators: their distributions, and what a seed promises."""

import math

import numpy as np
import pytest
from onnx import TensorProto
from tests.support.calls import assert_run_fails, call
from tests.support.compiling import build
from tests.support.models import node_model, text_model

COUNT = 200_000
# Kolmogorov and Smirnov's bound on the distance between distributions, which a fair sample passes 999 times in 1000.
LARGEST_GAP = 1.95 / math.sqrt(COUNT)


def draw(op, *operands, **options):
    model, inputs = node_model(op, *operands, **options)
    return build(model).run(inputs)


def assert_uniform(sample):
    sample = sample.ravel().astype(np.float64)
    assert abs(np.sort(sample) - np.linspace(0, 1, sample.size)).max() < LARGEST_GAP
    for lag in (1, 2, 16, 500):
        assert abs(np.corrcoef(sample[lag:], sample[:-lag])[0, 1]) < 4 / math.sqrt(COUNT)


def assert_frequency(events, probability):
    assert abs(events.mean() - probability) <= 4 * math.sqrt(probability * (1 - probability) / events.size)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16])
def test_uniform_numbers_fill_their_interval_evenly(dtype):
    (sample,) = draw("RandomUniform", shape=[400, 500], low=-1.0, high=3.0, dtype=dtype, seed=1.0)
    assert sample.min() >= -1 and sample.max() < 3
    assert_uniform((sample.astype(np.float64) + 1) / 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_numbers_have_the_normal_distribution(dtype):
    (sample,) = draw("RandomNormalLike", np.zeros((400, 500), dtype), dynamic=True, mean=5.0, scale=2.0, seed=2.0)
    assert sample.dtype == dtype
    assert_uniform(np.vectorize(math.erfc)((5 - sample) / math.sqrt(8)) / 2)


def test_bernoulli_gives_one_with_the_given_probability():
    probabilities = np.array([0, 0.1, 0.7, 1], np.float32)
    (sample,) = draw("Bernoulli", np.tile(probabilities, (COUNT, 1)), dtype=TensorProto.BOOL, seed=3.0)
    for column, probability in zip(sample.T, probabilities, strict=True):
        assert_frequency(column, probability)


def test_multinomial_follows_each_rows_probabilities():
    probabilities = np.array([[0, 0.2, 0.5, 0.3, 0], [0.6, 0, 0, 0.1, 0.3]], np.float32)
    with np.errstate(divide="ignore"):
        (sample,) = draw("Multinomial", np.log(probabilities) + 200, sample_size=COUNT, seed=4.0)
    for (row, outcome), probability in np.ndenumerate(probabilities):
        assert_frequency(sample[row] == outcome, probability)


def test_dropout_drops_its_ratio_and_scales_the_rest_only_in_training():
    model, (x, ratio, _) = node_model(
        "Dropout", np.full(COUNT, 3, np.float32), np.float32(0.25), True, outputs=2, seed=5
    )
    compiled = build(model)
    y, mask = compiled.run([x, ratio, np.array(True)])
    assert_frequency(mask, 0.75)
    np.testing.assert_allclose(y, mask * 4)
    y, mask = compiled.run([x, ratio, np.array(False)])
    assert mask.all() and (y == x).all()
    assert_run_fails(call("Dropout", x[:2], 1.0, True), "below 1")


def test_a_seed_fixes_the_numbers_whatever_the_threads_and_the_optimiser():
    model, inputs = node_model("RandomUniformLike", np.zeros(COUNT, np.float32), seed=6.0)
    compiled = build(model, "-O0", threads=1)
    runs = [compiled.run(inputs), compiled.run(inputs), build(model, threads=2).run(inputs)]
    assert all(np.array_equal(run, runs[0]) for run in runs)
    assert np.mean(draw("RandomUniformLike", *inputs, seed=6.5)[0] == runs[0][0]) < 0.001


def test_without_a_seed_nodes_runs_and_loads_all_differ():
    model = text_model("() => (a, b) { a = RandomUniform<shape = [8]>() b = RandomUniform<shape = [8]>() }")
    first, second = build(model), build(model)
    assert len({x.tobytes() for compiled in (first, first, second) for x in compiled.run([])}) == 6


def test_each_trip_of_a_loop_draws_anew():
    model = text_model("""(int64 trips) => (y) {
        y = Loop<body = body (int64 trip, bool go_on) => (bool again, float[4] drawn) {
            again = Identity(go_on)
            drawn = RandomNormal<shape = [4], seed = 7.0>()
        }>(trips, "")
    }""")
    assert np.unique(build(model).run([np.array(5)])[0]).size == 20


def test_a_seeded_dropout_draws_the_mask_of_the_reference():
    model, inputs = node_model("Dropout", np.ones((70, 30), np.float32), np.float32(0.3), True, outputs=2, seed=12345)
    expected = np.random.RandomState(12345).random_sample((70, 30)) >= np.float32(0.3)
    np.testing.assert_array_equal(build(model).run(inputs)[1], expected)
