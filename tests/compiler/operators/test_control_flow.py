import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, assert_outputs, build, rejection_of, warnings_of
from tests.support.models import random_array, text_model

from tensorkiln import RunError
from tensorkiln.diagnostics import Outcome

YES, NO = np.array(True), np.array(False)
CONSTANTS = {"zero": np.array([0]), "one": np.array([1]), "last": np.array([-1]), "yes": YES}


def model(text, opset=21):
    return text_model(text, opset, constants={name: value for name, value in CONSTANTS.items() if name in text})


def test_branches_give_different_sizes_and_read_outer_values():
    branching = model("""(bool c, float[N, 3] x) => (y, z) {
        doubled = Add(x, x)
        y, z = If(c) <
            then_branch = t () => (float[?, 3] a, float[?, 3] b) { a = Concat<axis=0>(x, doubled)  b = Identity(x) },
            else_branch = e () => (float[?, 3] a, float[?, 3] b) { a = Neg(doubled)  b = Slice(x, zero, one) }>
    }""")
    assert_matches_oracle(branching, *([c, random_array(rows, 3)] for c in (YES, NO) for rows in (0, 5)))


def test_the_dead_branch_of_a_known_condition_is_not_compiled():
    branching = model("""(float[2] x) => (y) {
        y = If(yes) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = Squeeze(x, zero) }>
    }""")
    assert_outputs(build(branching).run([np.float32([1, 2])]), [np.float32([-1, -2])])


def squeeze_if_one(result, source):
    """As PyTorch exports `squeeze(-1)` of a dynamic axis."""
    return f"""
        {result}_shape = Shape({source})
        {result}_size = Gather({result}_shape, last)
        {result}_is_one = Equal({result}_size, one)
        {result} = If({result}_is_one) <
            then_branch = t () => ({result}_a) {{ {result}_a = Squeeze({source}, last) }},
            else_branch = e () => ({result}_b) {{ {result}_b = Identity({source}) }}>
    """


def test_branches_of_different_ranks_meet_again():
    squeezing = model(f"""(float[N, A, B] x) => (y, shape) {{
        {squeeze_if_one("p", "x")}
        unrelated = Abs(x)
        {squeeze_if_one("q", "p")}
        total = ReduceSum<keepdims=0>(unrelated)
        softened = Softmax(q)
        shifted = Add(softened, total)
        y = Reshape(shifted, last)
        shape = Shape(q)
    }}""")
    assert_matches_oracle(squeezing, *([random_array(2, *sizes)] for sizes in [(1, 1), (3, 1), (1, 3), (2, 3)]))


def test_a_branch_whose_rank_cannot_be_used_fails_only_when_taken():
    text = f"(float[N, 3, A, B] x) => (y) {{ {squeeze_if_one('p', 'x')} {squeeze_if_one('q', 'p')} y = Gemm(q, q) }}"
    compiled, x = build(model(text)), random_array(3, 3, 1, 1)
    assert_outputs(compiled.run([x]), [x[..., 0, 0] @ x[..., 0, 0]])
    for sizes in [(2, 1), (1, 2)]:
        with pytest.raises(RunError, match=r"\(If\): with the rank .* node 'y' \(Gemm\) fails"):
            compiled.run([random_array(3, 3, *sizes)])


def test_ranks_may_differ_past_a_branch():
    text = f"""(bool c, float[N, A] x) => (shape) {{
        y = If(CONDITION) <
            then_branch = t () => (p) {{ {squeeze_if_one("p", "x")} }}, else_branch = e () => (a) {{ a = Neg(x) }}>
        shape = Shape(y)
    }}"""
    assert_matches_oracle(model(text.replace("CONDITION", "yes")), [NO, random_array(2, 1)], [NO, random_array(2, 3)])
    runs = [[taken, random_array(2, size)] for taken in (YES, NO) for size in (1, 3)]
    assert_matches_oracle(model(text.replace("CONDITION", "c")), *runs)


def test_an_output_has_the_rank_that_its_branch_gives():
    undeclared = model(f"(float[N, A] x) => (y) {{ {squeeze_if_one('y', 'x')} }}")
    assert_matches_oracle(undeclared, [random_array(4, 1)], [random_array(4, 2)])
    assert_matches_oracle(
        model(f"(float[N, A] x) => (float[N] y) {{ {squeeze_if_one('y', 'x')} }}"), [random_array(4, 1)]
    )


def test_a_loop_stops_early_swaps_and_grows_its_values():
    looping = model("""(int64 n, bool go, float[N] x, float limit) => (a, b, grown, sums, trips) {
        negated = Neg(x)
        a, b, grown, sums, trips = Loop(n, go, x, negated, x) <body = g (
            int64 i, bool c, float[N] p, float[N] q, float[?] all
        ) => (bool again, float[N] p2, float[N] q2, float[?] all2, float[N] sum, int64 trip) {
            p2 = Identity(q)
            q2 = Add(p, x)
            all2 = Concat<axis=0>(q2, all)
            sum = Add(p, q)
            trip = Identity(i)
            f = Cast<to=1>(i)
            again = Less(f, limit)
        }>
    }""")
    cases = [(5, YES, 100), (2**63 - 1, YES, 2), (1, YES, 0)]
    assert_matches_oracle(looping, *([np.array(n), go, random_array(3), np.array(at, "f")] for n, go, at in cases))
    compiled, x = build(looping), random_array(3)
    for n, go in [(0, YES), (-4, YES), (5, NO)]:
        expected = [x, -x, x, np.empty((0, 3), "f"), np.empty(0, np.int64)]
        assert_outputs(compiled.run([n, go, x, 9.0]), expected)


def test_nested_loops_read_every_enclosing_scope():
    nested = model("""(int64 n, float[2] x) => (y, table) {
        y, table = Loop(n, yes, x) <body = g (int64 i, bool c, float[2] a) => (bool c1, float[2] a1, float[?, 2] row) {
            c1 = Identity(c)
            f = Cast<to=1>(i)
            a1, row = Loop(n, yes, a) <body = h (int64 j, bool d, float[2] b) => (bool d1, float[2] b1, float[2] cell) {
                d1 = Identity(d)
                cell = Mul(x, f)
                b1 = Add(b, cell)
            }>
        }>
    }""")
    assert_matches_oracle(nested, [np.array(1), random_array(2)], [np.array(6), random_array(2)])


def test_a_counted_loop_ignores_the_condition_of_its_body():
    counted = model("""(int64 n) => (y) {
        y = Loop(n, "") <body = g (int64 i, bool c) => (bool no, int64 trip) { no = Not(c)  trip = Identity(i) }>
    }""")
    assert_outputs(build(counted).run([300_000]), [np.arange(300_000)])


def test_a_scan_output_that_changes_shape_fails_the_run():
    changing = build(
        model("""(int64 n, float[4] x) => (y) {
        y = Loop(n, yes) <body = g (int64 i, bool c) => (bool c1, float[?] part) {
            c1 = Identity(c)
            start = Unsqueeze(i, zero)
            part = Slice(x, start, last)
        }>
    }""")
    )
    x = random_array(4)
    assert_outputs(changing.run([1, x]), [x[None, :3]])
    with pytest.raises(RunError, match=r"'y' \(Loop\): a scan output must keep its shape.* from 1 to 3"):
        changing.run([3, x])


SUMMING_BODY = """body = g (float[?] s, float[?] p, float[?] q) => (float[?] s1, float[?] u, float[?] v) {
    s1 = Add(s, p)  u = Mul(s1, q)  v = Identity(s)
}"""


def test_scan_along_any_axis_in_either_direction():
    scanning = model(f"""(float[W] s0, float[W, T] a, float[T, W] b) => (s2, y, z) {{
        s2, y, z = Scan<num_scan_inputs=2, scan_input_axes=[-1, 0], scan_input_directions=[1, 0],
            scan_output_axes=[1, 0], scan_output_directions=[0, 1], {SUMMING_BODY}>(s0, a, b)
    }}""")
    assert_matches_oracle(scanning, *([random_array(3), random_array(3, t), random_array(t, 3)] for t in (1, 20)))
    start = random_array(3)
    outputs = build(scanning).run([start, random_array(3, 0), random_array(0, 3)])
    assert_outputs(outputs, [start, np.empty((3, 0), "f"), np.empty((0, 3), "f")])


def test_the_first_scan_has_batches_and_lengths():
    scanning = model(
        f"""(int64[B] lengths, float[B, 2] s0, float[B, T, 2] a, float[B, T, 2] b) => (s2, y, z) {{
        s2, y, z = Scan<num_scan_inputs=2, directions=[0, 1], {SUMMING_BODY}>(lengths, s0, a, b)
    }}""",
        8,
    )
    operands = [random_array(3, 2), random_array(3, 4, 2), random_array(3, 4, 2, seed=1)]
    assert_matches_oracle(scanning, [np.array([4, 1, 3]), *operands])
    with pytest.raises(RunError, match="length is 5, but the inputs hold 4"):
        build(scanning).run([np.array([4, 5, 3]), *operands])


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (
            "y, z = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = Neg(x) }>",
            "wrong-count",
        ),
        (
            "y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = Not(c) }>",
            "type-mismatch",
        ),
        (
            "y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = SequenceEmpty() }>",
            "type-mismatch",
        ),
        ('y = Loop("", c, x) <body = g (i, d, a) => (e, b) { e = Neg(a) b = Neg(a) }>', "type-mismatch"),
        ('y = Loop("", c, x) <body = g (i, d) => (e, b) { e = Not(d) b = Neg(x) }>', "wrong-count"),
        ("y = Scan<num_scan_inputs=2, body = g (a) => (b) { b = Neg(a) }>(x)", "wrong-count"),
        (
            "y = Scan<num_scan_inputs=1, scan_input_axes=[1], body = g (a) => (b) { b = Neg(a) }>(x)",
            "axis-out-of-range",
        ),
    ],
)
def test_malformed_subgraphs_are_invalid(node, code):
    error = rejection_of(model(f"(bool c, float[2] x) => (y) {{ {node} }}"))
    assert (error.outcome, [found.code for found in error.diagnostics]) == (Outcome.INVALID, [code])


def test_a_sum_may_start_as_a_scalar():
    summing = model("""(int64 n, float start, float[N] x, float limit) => (total, history) {
        total, history = Loop(n, yes, start) <body = g (int64 i, bool c, sum) => (bool again, next, seen) {
            next = Add(sum, x)  seen = Neg(next)
            largest = ReduceMax<keepdims=0>(next)  again = Less(largest, limit)
        }>
    }""")
    start, x = np.array(0, np.float32), np.float32([1, 2, 3])
    runs = [
        [np.array(trips), start, x, np.array(limit, np.float32)] for trips, limit in ((1, 99), (4, 99), (9, 7), (9, 0))
    ]
    assert_matches_oracle(summing, *runs)
    total, history = build(summing).run([np.array(0), *runs[0][1:]])
    assert (total.tolist(), history.shape) == (0, (0, 3))


def nested_loops(depth, innermost, around):
    """Each level makes its own value `v`, and the next level carries it."""
    text = innermost.format(v=f"v{depth}", out=f"r{depth}")
    for level in reversed(range(depth)):
        start, end = around.format(v=f"v{level}", fresh=f"f{level}", looped=f"l{level}", out=f"r{level}").split("|")
        body = f"g (int64 i{level}, bool c{level}, v{level + 1}) => (bool d{level}, r{level + 1})"
        loop = f"l{level} = Loop(n, yes, f{level}) <body = {body} {{ d{level} = Identity(yes) {text} }}>"
        text = f"{start} {loop} {end}"
    return text


def test_deep_loops_of_growing_values_settle_in_a_few_tries():
    around = "{fresh} = Neg(x) | {out} = Concat<axis=0>({v}, {looped})"
    nodes = nested_loops(9, "{out} = Concat<axis=0>({v}, x)", around)
    deep = model(f"(int64 n, float[2] v0, float[2] x) => (r0) {{ {nodes} }}")
    assert_matches_oracle(deep, [np.array(2), random_array(2), random_array(2, seed=1)])


def test_deep_loops_of_growing_sequences_settle_in_a_few_tries():
    around = (
        "{fresh} = SequenceEmpty() | {out}j = ConcatFromSequence<axis=0>({looped}) {out} = SequenceInsert({v}, {out}j)"
    )
    nodes = nested_loops(6, "{out} = SequenceInsert({v}, x)", around)
    deep = model(f"(int64 n, float[2] x) => (r0) {{ v0 = SequenceEmpty() {nodes} }}")
    assert_matches_oracle(deep, [np.array(2), random_array(2)])


def test_an_error_deep_in_loops_is_reported_in_bounded_time():
    around = "{fresh} = Neg(x) | {out} = Concat<axis=0>({v}, {looped})"
    nodes = nested_loops(20, "{out} = Add(x, wrong)", around)
    (found,) = warnings_of(model(f"(int64 n, float[2] v0, float[2] x, float[3] wrong) => (r0) {{ {nodes} }}"))
    assert "do not broadcast" in found.message


def test_a_wrong_rank_declared_for_a_branch_s_result_is_only_stale():
    branching = model("""(bool c, float[N, 3] x) => (float[K] y) {
        y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }>
    }""")
    x = random_array(2, 3)
    assert_outputs(build(branching).run([YES, x]), [-x])
