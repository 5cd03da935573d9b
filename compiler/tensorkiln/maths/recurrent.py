"""Recurrent cells, and their sweep over a sequence.

A cell is made of the state's weights `r`, as (hidden, gates), and their bias. A `limit` bounds the sums of its gates.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.ir.dims import Dim
from tensorkiln.primitives import Tensor, clip, loop, matmul, where

Activation: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Cell:
    """`step` goes from the input's share of the gates, and the states, to the next states.

    `bias` is the part of the state's bias that can be added to the input's share ahead of time.
    """

    step: Callable[..., list[Tensor]]
    bias: Tensor

    def input_share(self, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        """For all steps at once, from (steps, batch, features) and (features, gates)."""
        return matmul(x, w) + (bias + self.bias)


def plain_cell(r: Tensor, bias: Tensor, activations: Sequence[Activation], *, limit: float | None = None) -> Cell:
    (f,) = activations
    return Cell(lambda given, h: [f(_clipped(given + matmul(h, r), limit))], bias)


def gru_cell(
    r: Tensor, bias: Tensor, activations: Sequence[Activation], *, resets_product: bool, limit: float | None = None
) -> Cell:
    """The gates are update, reset and candidate. The reset scales the state, or its product with the weights."""
    (f, g), size = activations, r.shape[0]

    def step(given: Tensor, h: Tensor) -> list[Tensor]:
        recalled = matmul(h, r) + bias if resets_product else matmul(h, r.slice(1, 0, 2 * size))
        update, reset = equal_parts(f(_clipped(given.slice(1, 0, 2 * size) + recalled.slice(1, 0, 2 * size), limit)), 2)
        memory = reset * equal_parts(recalled, 3)[2] if resets_product else matmul(reset * h, equal_parts(r, 3)[2])
        return [(1 - update) * g(_clipped(equal_parts(given, 3)[2] + memory, limit)) + update * h]

    return Cell(step, bias.like(0) if resets_product else bias)


def lstm_cell(
    r: Tensor,
    bias: Tensor,
    activations: Sequence[Activation],
    *,
    peepholes: Tensor | None = None,
    is_coupled: bool = False,
    limit: float | None = None,
) -> Cell:
    """The gates are input, output, forget and candidate. If it `is_coupled`, it forgets as much as it admits."""
    f, g, squash = activations

    def gate(sums: Sequence[Tensor], which: int, c: Tensor) -> Tensor:
        total = sums[which] if peepholes is None else sums[which] + equal_parts(peepholes, 3)[which] * c
        return f(_clipped(total, limit))

    def step(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = equal_parts(given + matmul(h, r), 4)
        admitted = gate(sums, 0, c)
        c = (1 - admitted if is_coupled else gate(sums, 2, c)) * c + admitted * g(_clipped(sums[3], limit))
        return [gate(sums, 1, c) * squash(c), c]

    return Cell(step, bias)


def sweep(
    cell: Cell, gates: Tensor, initial: Sequence[Tensor], lengths: Tensor | None, *, is_reverse: bool, keeps_all: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """One direction: the hidden state of every step if it `keeps_all`, and the last states."""
    steps = gates.shape[0]

    def step(trip: Dim, states: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        time = steps - 1 - trip if is_reverse else trip
        states, earlier = cell.step(gates.pick(0, time), *states), states
        output = states[0]
        if lengths is not None:
            states = [where(lengths > time, new, old) for new, old in zip(states, earlier, strict=True)]
            output = where(lengths > time, output, 0)
        return None, states + [output] * keeps_all

    results, shape = loop(steps, initial, step), initial[0].shape
    last = [state.conform(shape) for state in results[: len(initial)]]
    outputs = [y.reshape((steps, *shape)) for y in results[len(initial) :]]
    last = last if lengths is None else [where(lengths > 0, state, 0) for state in last]
    return [y.slice(0, steps - 1, steps, -1) if is_reverse else y for y in outputs], last


def equal_parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x.slice(-1, part * size, size) for part in range(count)]


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip(x, -limit, limit)
