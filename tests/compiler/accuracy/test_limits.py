import numpy as np
import pytest
from tests.support.outputs import FAMILIES

from tensorkiln.accuracy.comparison import compare
from tensorkiln.accuracy.precision import Precision
from tensorkiln.accuracy.tolerances import Tolerance
from tensorkiln.ir.types import F32, F64

BY_SPREAD = Tolerance(by_spread=True)
NOISY = Precision(F32, roundings=2)
X = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_default_measure_tells_right_from_wrong(family):
    def matches(ours, theirs):
        return not compare(
            "y", ours.astype(family.dtype), theirs.astype(family.dtype), BY_SPREAD, family.precision
        ).kind

    assert [name for name, (*pair, is_right) in family.pairs.items() if matches(*pair) != is_right] == []


@pytest.mark.parametrize(
    ("ours", "message"),
    [(X * 1.1, "it is scaled by 1.1"), (X + 0.15, "it is offset by 0.15"), (X + 0.25, "its error is 0.256 of its")],
)
def test_a_fault_of_the_whole_output_is_named(ours, message):
    assert compare("y", ours, X, BY_SPREAD, NOISY).message.startswith(message)


def test_rounded_activations_excuse_no_wrong_label_and_no_nan():
    labels = np.arange(1000)
    assert compare("y", labels + (labels == 7), labels, BY_SPREAD, NOISY).kind == "value"
    assert compare("y", np.where(labels == 7, np.nan, X), X, BY_SPREAD, NOISY).kind == "nan"


@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_doubles_of_any_size_are_measured(size):
    theirs = (X.astype(np.float64) + 1e7) * size
    assert compare("y", theirs * (1 + 1e-14), theirs, BY_SPREAD, Precision(F64)).kind is None
    assert compare("y", theirs * (1 + (1e-7 if size >= 1 else 0.1)), theirs, BY_SPREAD, Precision(F64)).kind == "value"


def test_right_results_of_any_size_and_scale_raise_no_alarm():
    random = np.random.default_rng(1)
    for _ in range(500):
        scale, exact = 10 ** random.uniform(-6, 6), random.standard_normal(random.integers(2, 200))
        bend = (np.positive, np.abs, lambda x: np.maximum(x, 0), np.exp, lambda x: x + 6)[random.integers(5)]
        ours, theirs = (np.float32(bend(x) * scale) for x in (exact + 1e-6 * random.standard_normal(exact.size), exact))
        assert compare("y", ours, theirs, BY_SPREAD, Precision(F32)).message == ""
