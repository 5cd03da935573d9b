"""Shapes, slices, padding and generated tensors."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_refused, assert_run_fails, call, in_every_form
from tests.support.compiling import REFERENCE, assert_matches_oracle, assert_outputs, build
from tests.support.models import node_model, random_array, text_model

import tensorkiln

X = random_array(2, 3, 19)
EMPTY = random_array(2, 0, 3)
LARGEST, LEAST = 2**63 - 1, -(2**63)


@in_every_form
def test_shapes_change(form):
    calls = [
        call("Reshape", X, [0, -1]),
        call("Reshape", EMPTY, [0, 6], allowzero=1),
        call("Flatten", EMPTY, axis=-1),
        call("Unsqueeze", X, [-1, 1]),
        call("Squeeze", random_array(1, 3, 1, 2), [-2, 0]),
        call("Expand", random_array(3, 1), [2, 1, 5]),
        call("Expand", random_array(1), [0]),
        call("Tile", X, [2, 1, 3]),
        call("Tile", X, [1, 0, 1]),
        call("Size", X),
        call("DepthToSpace", random_array(1, 8, 2, 3), blocksize=2, mode="CRD"),
        call("SpaceToDepth", random_array(2, 2, 6, 3), blocksize=3),
    ]
    assert_calls_match(calls, form)


@in_every_form
def test_slices_clamp_their_ends(form):
    calls = [
        call("Slice", X, [1, -5], [LARGEST, -1], [0, -1], [1, 3]),
        call("Slice", X, [LARGEST], [LEAST], [2], [-2]),
        call("Slice", X, [-1], [LEAST], [1], [LEAST + 1]),
        call("Slice", X, [7], [9], [1]),
        call("Slice", EMPTY, [-1], [LEAST], [1], [-1]),
        call("Split", X, [4, 0, 15], axis=-1, outputs=3),
        call("Split", X, axis=2, num_outputs=4, outputs=4),
    ]
    assert_calls_match(calls, form)


@in_every_form
def test_padding_crops_first(form):
    modes = ("constant", "edge", "reflect", "wrap")
    calls = [call("Pad", X, [2, -3, 1, 4], 1.5, [1, -1], mode=mode) for mode in modes]
    calls += [
        call("Pad", EMPTY, [0, 1, 0, 0, 2, 0]),
        call("Pad", X, [7, 9], None, [1], mode="wrap"),
        call("CenterCropPad", X, [6, 4], axes=[1, -1]),
    ]
    assert_calls_match(calls, form, oracle=REFERENCE)


def test_reflection_repeats_and_strings_pad_with_nothing():
    words = np.array([["a", "b"], ["c", "d"]], object)
    calls = [call("Pad", X, [7, 9], None, [1], mode="reflect"), call("Pad", words, [0, 1, 0, 0]), call("Trilu", words)]
    expected = [
        np.pad(X, [(0, 0), (7, 9), (0, 0)], "reflect"),
        np.array([["", "a", "b"], ["", "c", "d"]], object),
        np.array([["a", "b"], ["", "d"]], object),
    ]
    assert_calls_match(calls, "static", expected=expected)


@in_every_form
def test_tensors_are_generated(form):
    calls = [
        call("Range", 10, -3, -4),
        call("Range", 3, 3, 1),
        call("Range", 0.5, 2.1, 0.25),
        call("ConstantOfShape", [2, 0]),
        call("EyeLike", random_array(3, 5), k=-1, dtype=7),
        call("Trilu", X, 2, upper=0),
        call("OneHot", np.array([[0, -1], [5, 2]]), 4, [0.5, 2.0], axis=1),
    ]
    assert_calls_match(calls, form)


def test_old_opsets_take_attributes():
    calls = [
        call("Slice", X, starts=[1], ends=[1000], axes=[2]),
        call("Split", X, split=[1, 2], axis=1, outputs=2),
        call("Split", X, outputs=2),
        call("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=3.0),
        call("Unsqueeze", X, axes=[0, 4]),
        call("Squeeze", random_array(1, 3, 1)),
        call("TopK", X, k=2, outputs=2),
        call("Upsample", random_array(1, 1, 3, 4), scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    ]
    assert_calls_match(calls, "static", opset=7)


def test_the_shape_chains_of_exports_stay_symbolic(tmp_path):
    model = text_model("""(float[B,S,8] x, float[B,1,S] mask) => (y, positions) {
        shape = Shape(x)
        one = Constant<value_int = 1>()
        zero = Constant<value_int = 0>()
        rest = Constant<value_ints = [-1]>()
        rows = Gather(shape, one)
        positions = Range(zero, rows, one)
        leading = Shape<end = 2>(x)
        wanted = Concat<axis = 0>(leading, rest)
        rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        open = Equal(wanted, rest)
        sizes = Where(open, ones, wanted)
        spread = Expand(mask, sizes)
        same = Reshape(x, wanted)
        y = MatMul(spread, same)
    }""")
    tensorkiln.compile(model, tmp_path / "model.so")
    compiled = tensorkiln.load(tmp_path / "model.so")
    assert [output["type"]["shape"] for output in compiled.signature["outputs"]] == [["B", "S", 8], ["S"]]
    inputs = [random_array(2, 5, 8), random_array(2, 1, 5)]
    assert_outputs(compiled.run(inputs), REFERENCE.run(model, inputs))


def test_a_declared_result_gives_a_rank_that_nothing_else_does():
    model = text_model("""(float[A,B] x, int64[R] shape) => (float[?] y, float[?,?,?] z) {
        y = Squeeze(x)
        z = Reshape(x, shape)
    }""")
    shape = np.array([2, -1, 1])
    assert_matches_oracle(model, [random_array(1, 4), shape], [random_array(6, 1), shape])


SQUEEZED = {
    "to an output": "(float[N, 1, T] x) => (y) { y = Squeeze(x) }",
    "declared for a batch": "(float[N, 1, T] x) => (float[N, T] y) { s = Squeeze(x) y = Relu(s) }",
    "declared for one sample": "(float[N, 1, T] x) => (float[T] y) { s = Squeeze(x) y = Relu(s) }",
    "until the ranks agree": "(float[N, 1, T] x) => (y) { s = Squeeze(x) y = Shape(s) }",
    "twice": "(float[N, 1, T] x) => (y, z) { y = Squeeze(x) m = ReduceMax<axes=[2]>(x) z = Squeeze(m) }",
    "beside other outputs": "(float[N, 1, T] x) => (a, y, b) { a = Neg(x) y = Squeeze(a) b = Add(y, x) }",
}


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("use", SQUEEZED)
def test_a_squeeze_without_axes_drops_each_axis_that_is_1_in_this_run(use, level):
    sizes = [(3, 4), (1, 4), (3, 1), (1, 1), (0, 1)]
    assert_matches_oracle(text_model(SQUEEZED[use], 17), *([random_array(n, 1, t)] for n, t in sizes), flags=[level])


def test_the_signature_gives_the_ranks_that_an_output_may_have():
    (output,) = build(text_model("(float[N, 1, 10] x) => (y) { y = Squeeze(x) }")).signature["outputs"]
    assert (output["type"]["shape"], output["type"]["least_rank"]) == ([None, 10], 1)


@pytest.mark.parametrize(
    ("body", "usual", "message"),
    [
        ("s = Squeeze(x) y = Transpose<perm=[4, 3, 2, 1, 0]>(s)", (2,) * 5, r"node 'y' \(Transpose\) fails"),
        ("s = Squeeze(x) y = Neg(s)", (1, 1, 2, 1, 1), "give Squeeze its axes"),
    ],
    ids=["a later node refuses it", "too many ranks"],
)
def test_a_rank_that_was_not_compiled_fails_the_run(body, usual, message):
    model = text_model(f"(float[A, B, C, D, E] x) => (y) {{ {body} }}")
    assert_matches_oracle(model, [random_array(*usual)])
    with pytest.raises(tensorkiln.RunError, match=message):
        build(model).run([random_array(1, 1, 1, 1, 1)])


LOWEST, HIGHEST = -(2**63), 2**63 - 1


@pytest.mark.parametrize("constant", [(), (0,), (2,), (0, 1, 2)])
def test_a_range_may_span_more_than_64_bits_hold(constant):
    for bounds in [
        (LOWEST, HIGHEST, 2**62),
        (HIGHEST, LOWEST, -(2**62)),
        (HIGHEST, LOWEST, LOWEST),
        (HIGHEST, LOWEST, 1),
        (0, LOWEST, 3),
        (-5, HIGHEST, HIGHEST),
        (LOWEST, LOWEST + 3, 1),
    ]:
        model, inputs = node_model("Range", *np.int64(bounds), constant=constant)
        assert build(model).run(inputs)[0].tolist() == list(range(*bounds))


def test_a_range_too_long_for_any_memory_fails_the_run():
    model, inputs = node_model("Range", *np.int64([LOWEST, HIGHEST, 1]))
    with pytest.raises(tensorkiln.RunError, match="the length of the range"):
        build(model).run(inputs)


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (call("Reshape", X, [-1, 5]), "cannot become [-1, 5]"),
        (call("Reshape", X, [-1, -1]), "more than one -1"),
        (call("Squeeze", X, [1]), "does not have size 1"),
        (call("Unsqueeze", X, [1, -4]), "twice"),
        (call("Slice", X, [0], [1], [3]), "axis 3 is out of range"),
        (call("Slice", X, [0], [1], [0], [0]), "a step is 0"),
        (call("Split", X, [1, 1], axis=1, outputs=2), "do not add up"),
        (call("Pad", X, [LARGEST, LARGEST], None, [0]), "larger than any tensor"),
        (call("Pad", EMPTY, [1, 1], None, [1], mode="edge"), "nothing to index"),
        (call("Range", 0, 5, 0), "delta is 0"),
    ],
)
def test_bad_parameters_are_errors_whenever_they_arrive(entry, phrase):
    assert_refused(entry, phrase)
    assert_run_fails(entry, phrase)


def test_a_shape_whose_count_overflows_fails_the_run():
    assert_run_fails(call("Reshape", EMPTY, [2**32, 2**32]), "no memory can hold")
