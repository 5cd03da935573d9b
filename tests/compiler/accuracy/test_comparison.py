import ml_dtypes
import numpy as np
import pytest
from tests.support.models import random_array, text_model

from tensorkiln.accuracy.comparison import compare
from tensorkiln.accuracy.tolerances import Tolerance, choose_tolerance
from tensorkiln.flags import Flags
from tensorkiln.ir.types import F64
from tensorkiln.triage.results.measurements import OutputError
from tensorkiln.triage.validation.subjects import Subject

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


def test_a_case_may_state_a_share_of_the_largest_output_or_an_angle():
    expected = f32([100, 0.01, -50])
    assert compare("y", expected + f32(0.09), expected, Tolerance(rtol=0, of_largest=1e-3)).kind is None
    assert compare("y", expected + f32(0.11), expected, Tolerance(rtol=0, of_largest=1e-3)).kind == "value"
    assert compare("y", expected + f32(5), expected, Tolerance(cosine=0.99)).kind is None
    assert compare("y", expected + f32(20), expected, Tolerance(cosine=0.99)).kind == "value"
    assert compare("y", np.int64([1000, 1]), np.int64([1000, 2]), Tolerance(cosine=0.99)).kind == "value"


@pytest.mark.parametrize(("size", "is_recorded", "by_spread"), [(4, True, False), (4, False, True), (5000, True, True)])
def test_the_default_tolerance_suits_the_model_and_flags_override_it(size, is_recorded, by_spread):
    model = text_model("(float[N] x) => (y) { y = Add(x, w) }", constants={"w": random_array(size)})
    module = Subject.read(model, Flags()).module
    assert choose_tolerance(module, Flags(), None, is_recorded=is_recorded) == Tolerance(by_spread=by_spread)
    assert choose_tolerance(module, Flags(validate_rtol=0.5), None, is_recorded=is_recorded) == Tolerance(rtol=0.5)


def test_flags_count_before_the_case_and_that_before_thresholds():
    module = Subject.read(text_model("(double[3] x) => (y) { y = Neg(x) }"), Flags()).module

    def choose(stated=None, **flags):
        return choose_tolerance(module, Flags(**flags), stated, {F64: 0.25}, is_recorded=True)

    assert choose() == Tolerance(f64_threshold=0.25)
    assert choose(demote_f64_to_f32=True).f32_threshold == 0.25
    assert choose(Tolerance(cosine=0.9)) == Tolerance(cosine=0.9)
    assert choose(Tolerance(cosine=0.9), validate_atol=1) == Tolerance(cosine=0.9, atol=1)
    assert choose(Tolerance(by_spread=True), validate_atol=1) == Tolerance(atol=1)


def test_a_stated_figure_is_never_dropped_in_silence():
    with pytest.raises(ValueError, match="by_spread leaves no use for rtol"):
        Tolerance(by_spread=True, rtol=0)


def test_a_result_is_described_by_the_measure_that_it_was_stored_with():
    stored = {"name": "y", "kind": None, "message": "", "error": 0.5, "largest": 2, "cosine": 0.995}
    assert OutputError.model_validate(stored).describe().endswith("up to 2, cosine 0.995000")
    assert OutputError.model_validate(stored | {"relative": 0.1}).describe().endswith("overall 0.1 of their spread")
