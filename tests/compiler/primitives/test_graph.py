import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, rejection_of, warnings_of
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

GROWING = """(float[1] x, int64 n) => (y) {{ y = Loop(n, "", x)
    <body = step (int64 i, bool go, float[?] v) => (bool again, float[?] next) {{
    again = Identity(go) later = Greater(i, zero)
    more = If(later) <then_branch = a () => (float[1] second) {{ [pick] second = Gather({source}, one) }},
                      else_branch = b () => (float[1] first) {{ first = Identity(x) }}>
    next = Concat<axis=0>(v, more) }}> }}"""
INDICES = {"zero": np.int64(0), "one": [1]}


def test_a_branch_that_only_later_trips_take_need_not_suit_the_first():
    assert_matches_oracle(text_model(GROWING.format(source="v"), constants=INDICES), [random_array(1), np.array(4)])


def test_a_fault_in_a_loop_that_no_trip_escapes_is_still_found_once():
    (found,) = warnings_of(text_model(GROWING.format(source="x"), constants=INDICES))
    assert (found.code, found.location.node) == ("fails-if-run", "pick")


@pytest.mark.parametrize(
    "nodes", ["c = Concat<axis=0>(s, big) y = Cast<to=6>(c)", "n = Cast<to=6>(s) h = Mul(n, k) y = Cast<to=7>(h)"]
)
def test_sizes_wrap_in_32_bits_as_other_numbers_do(nodes):
    model = text_model(
        f"(float[N] x) => (y) {{ s = Shape(x) {nodes} }}", constants={"big": [2**40 + 3], "k": np.int32(2**30)}
    )
    assert_matches_oracle(model, [random_array(3)])


def test_a_long_chain_of_views_is_stored_now_and_then():
    step = "a# = Reshape(x#, shape@) t# = Transpose<perm=[2, 1, 0]>(a#) p# = Reshape(t#, flat) next = Pad(p#, shift) "
    nodes = "".join(
        step.replace("#", str(at)).replace("@", str(at % 2)).replace("next", f"x{at + 1}") for at in range(20)
    )
    constants = {"shape0": [5, 6, 7], "shape1": [3, 7, 10], "flat": [210], "shift": [1, -1]}
    model = text_model(f"(float[210] x0) => (x20) {{ {nodes} }}", constants=constants)
    assert compile_for(None, model).count('"tk.fused"') > 5
    assert_matches_oracle(model, [random_array(210)])


def test_an_operand_of_countless_sizes_is_refused_at_once():
    error = rejection_of(text_model(f"(float[4] x, int64[{2**40}] at) => (y) {{ y = Slice(x, at, at, at) }}"))
    assert (error.outcome, [found.code for found in error.diagnostics]) == ("limit", ["rank-limit"])
