"""What the compiler does for a model grows no faster than the model. `benchmarks/growth.py` times it."""

import numpy as np
import pytest
from tests.support.compiling import assert_matches_oracle, build, rejection_of
from tests.support.models import random_array, text_model

import tensorkiln
from tensorkiln.diagnostics import Outcome
from tensorkiln.primitives import evaluator


def concatenation(parts, after="y = Identity(whole)"):
    inputs, names = ", ".join(f"float[2, n{at}] x{at}" for at in range(parts)), [f"x{at}" for at in range(parts)]
    return text_model(f"({inputs}) => (y) {{ whole = Concat<axis = 1>({', '.join(names)}) {after} }}")


def library_bytes(model, folder):
    tensorkiln.compile(model, folder / "model.so")
    return (folder / "model.so").stat().st_size


def test_a_concatenation_of_many_open_sizes_grows_linearly(tmp_path):
    small, large = (library_bytes(concatenation(parts), tmp_path) for parts in (50, 500))
    assert large <= 10 * small and large <= 500 * 1000


@pytest.mark.parametrize(
    ("count", "after"), [(300, "y = Identity(whole)"), (50, "t = Transpose(whole) s = Softmax(t) y = MatMul(whole, s)")]
)
def test_a_long_concatenation_puts_each_part_in_its_place(count, after):
    parts = [[random_array(2, (at + shift) % 4, seed=at) for at in range(count)] for shift in (0, 1)]
    assert_matches_oracle(concatenation(count, after), *parts)


def chain(order, step="Sin(c{before})", use="Add(y{last}, c{at})"):
    """Each constant comes from the one before, and a run uses them all."""
    links = [f"c{at} = " + step.format(before=at - 1, earlier=max(at - 2, 0)) for at in sorted(order)]
    uses = [f"y{last + 1} = " + use.format(last=last, at=at) for last, at in enumerate(order)]
    text = f"(float[128, 128] y0) => (y{len(order)}) {{ {' '.join(links + uses)} }}"
    return text_model(text, constants={"c0": random_array(128, 128)})


@pytest.mark.parametrize("order", [range(1, 121), range(120, 0, -1)])
@pytest.mark.parametrize("step", ["Sin(c{before})", "Max(c{before}, c{earlier})"])
def test_a_chain_of_constants_is_not_computed_anew_for_each_link(monkeypatch, order, step):
    model, calls, evaluate = chain(order, step), [], evaluator.evaluate
    monkeypatch.setattr(evaluator, "evaluate", lambda *arguments: calls.append(None) or evaluate(*arguments))
    assert_matches_oracle(model, [random_array(128, 128)], of_largest=1e-5)
    assert len(order) <= len(calls) < 5 * len(order)


def test_folding_stops_before_the_library_dwarfs_the_model(tmp_path):
    model = chain(range(1, 401))
    assert library_bytes(model, tmp_path) < 10 << 20
    assert_matches_oracle(model, [random_array(128, 128)], of_largest=1e-5)


def doublings(times, step):
    nodes = " ".join(step.format(last=at, next=at + 1) for at in range(times))
    return f"{nodes} total = ReduceMax<keepdims = 0>(c{times}) y = Add(x, total)"


DOUBLE = "c{next} = Concat<axis = 0>(c{last}, c{last})"


@pytest.mark.parametrize("step", [DOUBLE, "n{next} = Neg(c{last}) c{next} = Concat<axis = 0>(c{last}, n{next})"])
def test_a_constant_that_doubles_past_any_memory_is_refused_from_its_shape(step):
    error = rejection_of(text_model(f"(float[4] x) => (y) <float[3] c0 = {{1, 2, 3}}> {{ {doublings(40, step)} }}"))
    assert error.outcome is Outcome.LIMIT and [each.code for each in error.diagnostics] == ["tensor-too-large"]


def test_one_that_a_run_could_hold_is_left_to_the_run(tmp_path):
    model = text_model(f"(float[4] x) => (y) <float[3] c0 = {{1, 2, 3}}> {{ {doublings(30, DOUBLE)} }}")
    assert library_bytes(model, tmp_path) < 10 << 20


def test_a_range_across_all_the_integers():
    model = build(text_model("(int64 a, int64 b, int64 c) => (y) { y = Range(a, b, c) }"))
    for bounds in [(-(2**63), 2**63 - 1, 2**62), (2**63 - 1, -(2**63), -(2**62)), (2**63 - 1, -(2**63), -(2**63))]:
        assert model.run([np.array(x, np.int64) for x in bounds])[0].tolist() == list(range(*bounds))
