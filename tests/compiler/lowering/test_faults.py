"""Code that never runs rejects no model."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, assert_outputs, build, rejection_of, warnings_of
from tests.support.models import random_array, text_model

from tensorkiln import RunError

YES, NO, X = np.array(True), np.array(False), random_array(2, 3)
FAULTS = {
    "a shape": ("bad = MatMul(x, x)", "cannot be multiplied"),
    "an axis": ("bad = Softmax<axis=5>(x)", "out of range"),
    "a type": ("whole = Cast<to=6>(x) bad = Add(x, whole)", "int32"),
    "a size": ("k = Constant<value_ints=[2147483648, 2147483648]>() bad = ConstantOfShape(k)", "any memory"),
    "an unknown operator": ("bad = acme.Frobnicate(x)", "not supported"),
}


def model(text):
    return text_model(text, 17, domains={"acme": 1})


def branching(then_nodes, else_nodes, condition="c"):
    return f"""y = If({condition}) <then_branch = t () => (p) {{ {then_nodes} }},
        else_branch = e () => (q) {{ {else_nodes} }}>"""


def assert_fails_only_if_run(faulty, message, sound_run, expected, faulty_run):
    (found,) = warnings_of(faulty)
    assert (found.code, found.location.node) == ("fails-if-run", "bad") and message in found.message
    compiled = build(faulty)
    with pytest.raises(RunError, match=f"node 'bad' .*{message}"):
        compiled.run(faulty_run)
    assert_outputs(compiled.run(sound_run), expected)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_then", [False, True])
def test_a_faulty_branch_fails_the_runs_that_take_it(fault, is_then):
    nodes, message = FAULTS[fault]
    sides = (f"{nodes} p = Abs(bad)", "q = Neg(x)") if is_then else ("p = Neg(x)", f"{nodes} q = Abs(bad)")
    faulty = model(f"(bool c, float[2, 3] x) => (y) {{ {branching(*sides)} }}")
    assert_fails_only_if_run(faulty, message, [np.array(not is_then), X], [-X], [np.array(is_then), X])


def test_two_faulty_branches_are_an_error_or_the_fault_of_the_branch_around_them():
    both = branching("p = MatMul(x, x)", "q = Softmax<axis=5>(x)")
    error = rejection_of(model(f"(bool c, float[2, 3] x) => (y) {{ {both} }}"))
    assert [found.location.node for found in error.diagnostics] == ["p", "q"]
    around = f"z = If(d) <then_branch = u () => (y) {{ {both} }}, else_branch = v () => (r) {{ r = Neg(x) }}>"
    nested = model(f"(bool c, bool d, float[2, 3] x) => (z) {{ {around} }}")
    assert [found.code for found in warnings_of(nested)] == ["fails-if-run"] * 2
    assert_outputs(build(nested).run([YES, NO, X]), [-X])


@pytest.mark.parametrize(
    "reader",
    [
        branching("p = Abs(bad)", "q = Neg(x)"),
        """y = Loop(n, "", x) <body = b (int64 i, bool go, s) => (again, t) { again = Or(go, c) t = Add(s, bad) }>""",
    ],
)
def test_a_subgraph_that_reads_a_faulty_value_adds_no_fault_of_its_own(reader):
    error = rejection_of(model(f"(bool c, int64 n, float[2, 3] x) => (y) {{ bad = MatMul(x, x) {reader} }}"))
    assert [found.location.node for found in error.diagnostics] == ["bad"]


LOOP = """last, each = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 3] s) => (again, bad, float[2, 3] seen) {{
    again = Identity(go) seen = Neg(s) {nodes} }}>"""


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_body_fails_the_runs_that_make_a_trip(fault):
    nodes, message = FAULTS[fault]
    faulty = model(f"(int64 n, float[2, 3] x) => (last, each) {{ {LOOP.format(nodes=nodes)} }}")
    assert_fails_only_if_run(faulty, message, [np.array(0), X], [X, np.empty((0, 2, 3), "f")], [np.array(1), X])


def test_a_faulty_body_that_must_run_is_an_error():
    loop = LOOP.format(nodes=FAULTS["a shape"][0])
    (found,) = rejection_of(model(f"(float[2, 3] x) => (last) {{ n = Constant<value_int=2>() {loop} }}")).diagnostics
    assert (found.code, found.location.node) == ("shape-mismatch", "bad")


def test_a_faulty_branch_in_a_loop_fails_only_the_trip_that_takes_it():
    body = f"again = Identity(go) c = Equal(i, two) {branching('bad = MatMul(s, s) p = Abs(bad)', 'q = Add(s, s)')}"
    faulty = model(f"""(int64 n, float[2, 3] x) => (last) {{ two = Constant<value_int=2>()
        last = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 3] s) => (again, y) {{ {body} }}> }}""")
    assert_fails_only_if_run(faulty, "cannot be multiplied", [np.array(2), X], [4 * X], [np.array(3), X])


def test_a_rank_that_depends_on_the_inputs_is_followed_out_of_a_branch():
    squeezing = model(f"(bool c, float[N, 3] x) => (y) {{ {branching('p = Squeeze(x)', 'q = Neg(x)')} }}")
    assert not warnings_of(squeezing)
    assert_matches_oracle(squeezing, *([c, random_array(n, 3)] for c in (YES, NO) for n in (1, 3)))


def test_too_many_ranks_are_a_warning():
    (found,) = warnings_of(model("(float[A, B, C, D, E] x) => (y) { y = Squeeze(x) }"))
    assert (found.code, found.location.node) == ("fails-if-run", "y") and "limit" in found.message


def test_a_rank_that_hangs_on_a_branch_s_own_values_is_a_warning():
    own = branching("z = NonZero(x) p = Squeeze(z)", "q = NonZero(x)")
    squeezing = model(f"(bool c, float[2, 3] x) => (y) {{ {own} }}")
    assert [found.code for found in warnings_of(squeezing)] == ["fails-if-run"]
    assert_matches_oracle(squeezing, [YES, X], [NO, X])
    with pytest.raises(RunError, match=r"node 'p' .* a rank that was not compiled"):
        build(squeezing).run([YES, (X.max() == X).astype("f")])


@pytest.mark.parametrize(("nodes", "warnings"), [("z = Reshape(x, sizes)", []), ("z = NonZero(x)", ["fails-if-run"])])
def test_a_rank_that_hangs_on_the_values_of_a_branch_that_is_known_to_be_taken(nodes, warnings):
    own = branching(f"{nodes} p = Squeeze(z)", nodes.replace("z =", "q ="))
    squeezing = model(f"(float[2, 3] x, int64[2] sizes) => (y) {{ c = Constant<value=bool{{1}}>() {own} }}")
    assert [found.code for found in warnings_of(squeezing)] == warnings
    assert_matches_oracle(squeezing, [X, np.array([3, 2])], [X, np.array([6, 1])])
