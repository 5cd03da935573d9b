"""The loop under Loop and Scan: it carries values of any kind, and stacks what each trip gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block
from tensorkiln.ir.types import BOOL, INT64
from tensorkiln.operators.branches import RanksDifferError, assumed
from tensorkiln.operators.registry import Lessons
from tensorkiln.operators.structures.forms import (
    Form,
    SequenceForm,
    common_form,
    form_of,
    put_together,
    ranks_agree,
    take_apart,
)
from tensorkiln.operators.structures.packs import common_type
from tensorkiln.primitives import Tensor, as_size, concat, constant, full, loop, require
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.namesakes import as_declared


@dataclass(frozen=True)
class Trip:
    """What one trip gives. The loop ends early when `again` is false."""

    carried: list[Any]
    outputs: list[Tensor]
    again: Tensor | None = None

    @property
    def may_stop(self) -> bool:
        known = None if self.again is None else self.again.scalar().array()
        return self.again is not None and (known is None or not known.item())


class _TooNarrowError(Exception):
    """The body gave a value that does not have the form that was assumed."""

    def __init__(self, forms: list[Form]) -> None:
        self.forms = forms


class _RankChangesError(Exception):
    """The body gave a tensor of another rank than it took."""


Step = Callable[[Dim, list[Any]], Trip]


def repeat(trips: Dim, initial: list[Any], step: Step, lessons: Lessons) -> tuple[list[Any], list[Tensor]]:
    """The carried values after the last trip, and each output of all the trips along a new first axis."""
    try:
        return _repeat_alike(trips, initial, step, lessons, may_peel=True)
    except _RankChangesError:
        pass
    # A sum may start as a scalar 0. So the first trip is written by itself, and the loop starts from what it gives.
    if (runs := assumed(dims.less(0, trips))) is None:
        raise RanksDifferError(dims.less(0, trips))
    if not runs:
        return initial, _after_no_trips(initial, step)
    first = step(0, initial)
    left = trips - 1 if first.again is None else dims.choose(first.again.dim(), trips - 1, 0)
    final, rest = _repeat_alike(
        left, first.carried, lambda trip, values: step(trip + 1, values), lessons, may_peel=False
    )
    pairs = zip(first.outputs, rest, strict=True)
    return final, [concat([x.unsqueeze(0), _as_stack_of(x, others)], 0) for x, others in pairs]


def _after_no_trips(initial: list[Any], step: Step) -> list[Tensor]:
    """The stacked outputs. A trip is written, and thrown away, to learn their types."""
    outer = frozenset(active_graph().symbols)
    with active_graph().nested(Block()):
        outputs = step(0, initial).outputs
    return [
        full([0, *(size if dims.symbols_of(size) <= outer else 0 for size in x.shape)], 0, x.dtype) for x in outputs
    ]


def _as_stack_of(x: Tensor, stacked: Tensor) -> Tensor:
    """After no trips, `stacked` may not know its other sizes."""
    shape = (stacked.shape[0], *x.shape)
    agree = dims.product(map(dims.equal, stacked.shape, shape)) if stacked.rank == len(shape) else 0
    message = ("a scan output must keep its shape, but goes from ", x.shape, " to ", stacked.shape[1:])
    require(dims.either(agree, dims.equal(shape[0], 0)), *message)
    return stacked.reshape(shape)


def _repeat_alike(
    trips: Dim, initial: list[Any], step: Step, lessons: Lessons, *, may_peel: bool
) -> tuple[list[Any], list[Tensor]]:
    def checked_step(trip: Dim, carried: list[Any]) -> Trip:
        result = step(trip, carried)
        if may_peel and not ranks_agree(carried, result.carried):
            raise _RankChangesError
        return result

    forms = [form_of(value) for value in initial]
    while True:
        for at, form in enumerate(forms):
            if isinstance(form, SequenceForm):
                lessons.elements[at] = common_type(form.element, lessons.elements.get(at))
                forms[at] = replace(form, element=lessons.elements[at])
        try:
            return _repeat_in(forms, trips, initial, checked_step, lessons)
        except _TooNarrowError as error:
            forms = error.forms


def _repeat_in(
    forms: list[Form], trips: Dim, initial: list[Any], step: Step, lessons: Lessons
) -> tuple[list[Any], list[Tensor]]:
    outer = frozenset(active_graph().symbols)
    outputs: list[Tensor] = []
    is_tallied = False

    def body(number: Dim, tensors: Sequence[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
        nonlocal outputs, is_tallied
        trip = step(number, put_together(forms, iter(tensors)))
        needed = [common_form(form, form_of(value)) for form, value in zip(forms, trip.carried, strict=True)]
        if needed != forms:
            raise _TooNarrowError(needed)
        outputs, is_tallied = trip.outputs, bool(trip.outputs) and trip.may_stop
        collected = [constant(True, BOOL)] if is_tallied else []
        for x in outputs:
            collected += [*(constant(size, INT64) for size in x.shape if not dims.symbols_of(size) <= outer), x]
        return trip.again, [*take_apart(forms, trip.carried), *collected]

    results = iter(loop(trips, take_apart(forms, initial), body, lessons=lessons.sizes))
    final = put_together(forms, results)
    if not outputs:
        return final, []
    count = next(results).count if is_tallied else as_size(dims.maximum(trips, 0), "the number of trips")
    return final, [_stacked(x, count, results, outer) for x in outputs]


def _stacked(output: Tensor, count: Dim, collected: Iterator[Tensor], outer: Set[str]) -> Tensor:
    """`collected` holds each trip's value of each size that only the body knows, and then the elements."""

    def settled(size: Dim) -> Dim:
        seen, declared = _one_size(next(collected)), as_declared(size)
        return dims.choose(dims.equal(count, 0), declared, seen) if dims.symbols_of(declared) <= outer else seen

    shape = [size if dims.symbols_of(size) <= outer else settled(size) for size in output.shape]
    return next(collected).reshape([count, *shape])


def _one_size(sizes: Tensor) -> Dim:
    least, most = sizes.min().dim(), dims.maximum(sizes.max().dim(), 0)
    message = ("a scan output must keep its shape, but one of its sizes goes from ", least, " to ", most)
    require(dims.at_most(most, least), *message)
    return most
