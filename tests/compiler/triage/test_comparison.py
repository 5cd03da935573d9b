import ml_dtypes
import numpy as np
import pytest
from tests.support.models import random_array, text_model

from tensorkiln.flags import Flags
from tensorkiln.triage.comparison import Tolerance, compare
from tensorkiln.triage.subjects import Subject
from tensorkiln.triage.tolerances import choose_tolerance

NAN, INF = np.nan, np.inf
f32 = np.float32


@pytest.mark.parametrize(
    ("actual", "expected", "kind"),
    [
        (f32([1.0009, NAN, INF, 0]), f32([1, NAN, INF, 9e-6]), None),
        (f32([1.002]), f32([1]), "value"),
        (f32([NAN]), f32([1]), "nan"),
        (f32([1]), f32([NAN]), "nan"),
        (f32([INF]), f32([-INF]), "nan"),
        (f32([[1]]), f32([1]), "shape"),
        (np.float64([1]), f32([1]), "type"),
        (np.int64([2**62 + 1]), np.int64([2**62]), "value"),
        (np.array(1, ml_dtypes.int4), np.array(2, ml_dtypes.int4), "value"),
        (np.array([1.125], ml_dtypes.float8_e4m3fn), np.array([1], ml_dtypes.float8_e4m3fn), "value"),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), "value"),
        (np.array(["a"], object), np.array(["b"], object), "value"),
        (f32([]), f32([]), None),
        ([f32([1]), f32([2])], [f32([1]), f32([3])], "value"),
        ([f32([1])], [], "shape"),
        (None, f32([1]), "type"),
        ([{"a": f32(0.5)}], [{"a": 0.5001}], None),
        ({1: 0.5}, {2: 0.5}, "value"),
    ],
)
def test_the_kind_of_a_difference(actual, expected, kind):
    assert compare("y", actual, expected, Tolerance()).kind == kind


def test_a_mismatch_names_its_worst_element():
    check = compare("y", f32([[1, 2.5], [3, 8]]), f32([[1, 2], [3, 4]]), Tolerance())
    assert check.message == "2 of 4 elements are wrong: at [1, 1] it is 8.0, but 4.0 is expected"
    assert (check.error, check.largest) == (4, 4)


def test_whole_models_are_measured_by_their_largest_output_or_by_angle():
    expected = f32([100, 0.01, -50])
    assert compare("y", expected + f32(0.09), expected, Tolerance(rtol=0, of_largest=1e-3)).kind is None
    assert compare("y", expected + f32(0.11), expected, Tolerance(rtol=0, of_largest=1e-3)).kind == "value"
    assert compare("y", expected + f32(5), expected, Tolerance(cosine=0.99)).kind is None
    assert compare("y", expected + f32(20), expected, Tolerance(cosine=0.99)).kind == "value"
    assert compare("y", np.int64([1000, 1]), np.int64([1000, 2]), Tolerance(cosine=0.99)).kind == "value"


@pytest.mark.parametrize(
    ("type", "node", "size", "tolerance"),
    [
        ("float", "Add(x, w)", 4, Tolerance()),
        ("float", "Add(x, w)", 5000, Tolerance(rtol=0, of_largest=1e-3)),
        ("float16", "Add(x, w)", 5000, Tolerance(rtol=0, of_largest=1e-2)),
        ("float", "QuantizeLinear(x, w)", 5000, Tolerance(rtol=0, of_largest=1e-3, cosine=0.99)),
    ],
)
def test_the_default_tolerance_suits_the_model_and_flags_override_it(type, node, size, tolerance):
    model = text_model(f"({type}[N] x) => (y) {{ y = {node} }}", constants={"w": random_array(size)})
    module = Subject.read(model, Flags()).module
    assert choose_tolerance(module, Flags(), None, is_recorded=True) == tolerance
    assert choose_tolerance(module, Flags(validate_rtol=0.5), None, is_recorded=True) == Tolerance(rtol=0.5)
