"""Sequences and optionals."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, assert_outputs, build, rejection_of
from tests.support.models import random_array, text_model

from tensorkiln import RunError
from tensorkiln.diagnostics import Outcome

RAGGED = [random_array(rows, 2) for rows in (3, 0, 1, 4)]


def test_editing_at_positions_given_at_run_time():
    editing = text_model("""(seq(float[?, 2]) s, float[N, 2] x, int64 at) => (
        inserted, erased, popped, picked, length, listed
    ) {
        inserted = SequenceInsert(s, x, at)
        erased = SequenceErase(inserted, at)
        popped = SequenceErase(inserted)
        picked = SequenceAt(inserted, at)
        length = SequenceLength(erased)
        negated = Neg(x)
        few = SequenceConstruct(x, negated, picked, x, x)
        listed = SequenceErase(few, at)
    }""")
    x = random_array(2, 2)
    assert_matches_oracle(editing, *([RAGGED, x, np.array(at)] for at in range(-4, 5)), [[], x, np.array(0)])
    with pytest.raises(
        RunError, match=r"'inserted' \(SequenceInsert\): position 5 is out of range for a sequence of 4"
    ):
        build(editing).run([RAGGED, x, 5])


def test_tensors_of_a_sequence_may_differ_in_rank():
    compiled = build(
        text_model("""(seq(float[]) s, int64 at) => (same, float[?, ?] picked) {
        same = Identity(s)
        picked = SequenceAt(s, at)
    }""")
    )
    mixed = [random_array(), random_array(2, 3), random_array(4)]
    assert_outputs(compiled.run([mixed, 1]), [mixed, mixed[1]])
    with pytest.raises(RunError, match="has rank 1, not 2"):
        compiled.run([mixed, 2])
    with pytest.raises(RunError, match=r"input 's\[1\]' has type float64"):
        compiled.run([[mixed[0], np.zeros(2)], 0])
    with pytest.raises(RunError, match="input 's' has type ndarray, but the model takes a list"):
        compiled.run([mixed[1], 0])


@pytest.mark.parametrize("axis", [0, -1])
def test_splitting_and_joining_any_number_of_parts(axis):
    cutting = text_model(f"""(float[A, B, C] x, int64[K] lengths, int64 step) => (
        uneven, even, single, rejoined, stacked
    ) {{
        uneven = SplitToSequence<axis={axis}>(x, lengths)
        even = SplitToSequence<axis={axis}>(x, step)
        single = SplitToSequence<axis={axis}, keepdims=0>(x)
        rejoined = ConcatFromSequence<axis={axis}>(uneven)
        stacked = ConcatFromSequence<axis=1, new_axis=1>(single)
    }}""")
    x = random_array(5, 5, 5)
    assert_matches_oracle(cutting, [x, np.array([1, 3, 1]), np.array(2)], [x, np.array([5]), np.array(7)])
    compiled = build(cutting)
    assert_outputs(compiled.run([x, [0, 5, 0], 1])[:1], [np.split(x, [0, 5], axis)])
    for lengths, step, message in [([2, 2], 1, "add up to 4"), ([6, -1], 1, "from 0 to 5"), ([5], 0, "positive")]:
        with pytest.raises(RunError, match=message):
            compiled.run([x, lengths, step])


def test_joining_checks_every_tensor():
    compiled = build(text_model("(seq(float[?, ?]) s) => (y) { y = ConcatFromSequence<axis=0>(s) }"))
    assert_outputs(compiled.run([RAGGED]), [np.concatenate(RAGGED)])
    for wrong, message in [
        ([], "empty"),
        ([*RAGGED, random_array(2)], "rank 2"),
        ([*RAGGED, random_array(2, 3)], "shape"),
    ]:
        with pytest.raises(RunError, match=message):
            compiled.run([wrong])


APPENDING = """(int64 n, float[W] x) => (joined) {
    first = SequenceConstruct(x)
    grown = Loop(n, "", first) <body = g (int64 i, bool c, s) => (c1, s3) {
        c1 = Identity(c)
        previous = SequenceAt(s, last)
        next = Add(previous, x)
        s1 = SequenceInsert(s, next)
        parity = Mod(i, two)
        is_odd = Cast<to=9>(parity)
        s2 = If(is_odd) <
            then_branch = t () => (a) { a = SequenceInsert(s1, next) },
            else_branch = e () => (a) { a = Identity(s1) }>
        s3 = Loop(two, "", s2) <body = h (int64 j, bool d, r) => (d1, r1) {
            d1 = Identity(d)  r1 = SequenceInsert(r, next)
        }>
    }>
    joined = ConcatFromSequence<axis=0, new_axis=1>(grown)
}"""


def test_appending_under_branches_and_inner_loops():
    """With a copy of the sequence on each trip, the long run would move terabytes."""
    compiled = build(text_model(APPENDING, constants={"last": np.array(-1), "two": np.array(2)}))
    x = np.float32([1, 2, 3, 4])
    for trips in (0, 3, 200_000):
        steps = np.repeat(np.arange(trips) + 2, 3 + np.arange(trips) % 2)
        assert_outputs(compiled.run([trips, x]), [np.outer([1, *steps], x).astype("f")])


def test_mapping_over_sequences_of_strings_and_numbers():
    mapping = text_model("""(seq(float[?, 2]) s, seq(string[?]) words, string suffix) => (sums, joined) {
        sums, joined = SequenceMap(s, words, suffix) <body = g (
            float[?, 2] a, string[?] w, string end
        ) => (float sum, string[?] z) {
            sum = ReduceSum<keepdims=0>(a)
            z = StringConcat(w, end)
        }>
    }""")
    words = [np.array(list(text), object) for text in ("ab", "", "ü", "xyz")]
    compiled = build(mapping)
    assert_outputs(
        compiled.run([RAGGED, words, "!"]), [[np.asarray(x.sum()) for x in RAGGED], [w + "!" for w in words]]
    )
    assert compiled.run([[], [], "!"]) == [[], []]
    with pytest.raises(RunError, match="lengths 4 and 3"):
        compiled.run([RAGGED, words[:3], "!"])


def test_optionals_cross_the_boundary_branches_and_loops():
    compiled = build(
        text_model("""(optional(float[N, 2]) maybe, float[N, 2] x, int64 n) => (has, chosen, kept) {
        has = OptionalHasElement(maybe)
        chosen = If(has) <
            then_branch = t () => (a) { held = OptionalGetElement(maybe)  sum = Add(held, x)  a = Optional(sum) },
            else_branch = e () => (a) { a = Identity(maybe) }>
        kept = Loop(n, "", maybe) <body = g (i, c, o) => (c1, o1) { c1 = Identity(c)  o1 = Optional(x) }>
    }""")
    )
    x, yes, no = random_array(3, 2), np.array(True), np.array(False)
    assert_outputs(compiled.run([-x, x, 0]), [yes, x * 0, -x])
    assert_outputs(compiled.run([None, x, 0]), [no, None, None])
    assert_outputs(compiled.run({"x": x, "n": 2}), [no, None, x])


def test_taking_from_an_empty_optional_fails_the_run():
    compiled = build(text_model("(optional(string[2]) o) => (y) { y = OptionalGetElement(o) }"))
    assert compiled.run([["a", "b"]])[0].tolist() == ["a", "b"]
    with pytest.raises(RunError, match=r"'y' \(OptionalGetElement\): the optional is empty"):
        compiled.run([None])


def test_demotion_reaches_sequences():
    text = """(double[2] x, seq(double[2]) s) => (a, b) {
        e = SequenceEmpty<dtype=11>()  a = SequenceInsert(e, x)  b = SequenceInsert(s, x)
    }"""
    x = random_array(2)
    assert_outputs(build(text_model(text), "--demote-f64-to-f32").run([x, [-x]]), [[x], [-x, x]])


@pytest.mark.parametrize(
    ("text", "outcome", "code"),
    [
        ("(seq(float[]) s, int64 at) => (y) { y = SequenceAt(s, at) }", Outcome.UNSUPPORTED, "dynamic-rank"),
        ("(seq(float[2]) s, int64 x) => (y) { y = SequenceInsert(s, x) }", Outcome.INVALID, "type-mismatch"),
        ("(float x) => (y) { s = SequenceEmpty() y = SequenceErase(s) }", Outcome.INVALID, "index-out-of-range"),
        ("(float x) => (float y) { y = SequenceConstruct(x) }", Outcome.INVALID, "type-mismatch"),
        ("(map(int64, float) m) => (y) { y = Neg(m) }", Outcome.INVALID, "type-mismatch"),
        ("(seq(seq(float[2])) s) => (y) { y = Identity(s) }", Outcome.UNSUPPORTED, "unsupported-type"),
    ],
)
def test_refusals(text, outcome, code):
    error = rejection_of(text_model(text))
    assert (error.outcome, [found.code for found in error.diagnostics]) == (outcome, [code])


def test_parts_of_length_one_keep_or_lose_their_axis_as_pytorch_expects():
    exported = text_model("""(float[N, 3] x, int64[N] counts, int64 at) => (row, repeated) {
        one = Constant<value_int=1>()
        rows = SplitToSequence<keepdims=0>(x, one)  row = SequenceAt(rows, at)
        length = Shape(counts)  ones = ConstantOfShape<value=int64[1] {1}>(length)
        shapes = SplitToSequence(counts, ones)  shape = SequenceAt(shapes, at)
        repeated = ConstantOfShape(shape)
    }""")
    assert_matches_oracle(exported, [random_array(4, 3), np.array([5, 0, 2, 1]), np.array(2)])
