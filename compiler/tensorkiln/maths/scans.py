"""Running sums and their like."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.axes import read_axes
from tensorkiln.maths.checks import check_rank
from tensorkiln.primitives import Tensor, kernel
from tensorkiln.primitives.elementwise import ELEMENTWISE
from tensorkiln.primitives.evaluator import identity_of

# From the state so far and the next element: the new state, and the element of the result.
Step: TypeAlias = Callable[[Sequence[Register], Register], tuple[list[Register], Register]]

# Neighbouring lines are scanned together, a cache line of f32 at a time, or four where there are many.
_LANES, _MOST_LANES = 16, 64


def _scan(x: Tensor, axis: Dim, initial: Sequence[float], step: Step, *, reverse: bool = False) -> Tensor:
    check_rank(x, 1, or_more=True)
    (axis,) = read_axes([axis], x.rank)
    if x.count == 0:
        return x

    def span(includes: Callable[[int], Dim]) -> Dim:
        return dims.product(dims.choose(includes(position), size, 1) for position, size in enumerate(x.shape))

    length, inner = span(lambda at: dims.equal(at, axis)), span(lambda at: dims.less(axis, at))
    lanes = 1 if inner == 1 else _MOST_LANES if dims.bounds(inner)[0] >= 4 * _MOST_LANES else _LANES
    strips = dims.ceildiv(inner, lanes)
    tasks = span(lambda at: dims.less(at, axis)) * strips

    def scan_strip(build: Builder, task: Register, source: Buffer, result: Buffer) -> None:
        number = build.symbol(task, tasks)
        first, mask = number % strips * lanes, None
        if inner % lanes != 0:
            mask = build.vector(tuple(range(lanes)), INT32) < dims.minimum(inner - first, lanes)
        with build.loop(length, [build.constant(value, x.dtype, lanes) for value in initial]) as walk:
            position = (
                number // strips * length + (length - 1 - walk.index if reverse else walk.index)
            ) * inner + first
            walk.carried, element = step(walk.carried, source.load(position, lanes, mask))
            result.store(position, element, mask)

    return kernel(scan_strip, [x], [(x.dtype, x.shape)], tasks=tasks, cost=max(4, lanes // 4) * length + 20)[0]


def cumulative(combine: str, x: Tensor, axis: Dim, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running "add" or "mul" along an axis."""

    def step(state: Sequence[Register], element: Register) -> tuple[list[Register], Register]:
        total = ELEMENTWISE[f"tk.{combine}"].emit(state[0], element)
        return [total], state[0] if exclusive else total

    return _scan(x, axis, [identity_of(combine, x.dtype)], step, reverse=reverse)


def log_cumulative_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    def step(state: Sequence[Register], element: Register) -> tuple[list[Register], Register]:
        # The sum so far is exp(peak) * (1 + others). Equal infinities have no difference, but count as ties.
        peak, others = state
        ratio = element.equal(peak).select(peak.like(1), ELEMENTWISE["tk.exp"].emit(-abs(element - peak)))
        peak, others = peak.maximum(element), (element > peak).select((others + 1) * ratio, others + ratio)
        return [peak, others], peak + ELEMENTWISE["tk.log1p"].emit(others)

    return _scan(x, axis, [-math.inf, 0], step)
