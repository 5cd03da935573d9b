"""RNN, GRU and LSTM. Each gives the equations of one step, and `_recur` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.operators import activations as functions
from tensorkiln.operators.arguments import check_choice
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, clip, full, loop, matmul, require, stack, tanh, where

Activation: TypeAlias = Callable[[Tensor], Tensor]
# From the input's share of the gates, and the states, to the next states.
Cell: TypeAlias = Callable[..., list[Tensor]]

# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (functions.relu, {}),
    "tanh": (tanh, {}),
    "sigmoid": (functions.sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (functions.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (functions.thresholded_relu, {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (functions.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (functions.elu, {"alpha": 1}),
    "softsign": (functions.softsign, {}),
    "softplus": (functions.softplus, {}),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _read_activations(names: Sequence[str], **parameters: Iterator[float]) -> Iterator[Activation]:
    for name in names:
        check_choice("an activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(function, **{key: next(parameters[key], default) for key, default in defaults.items()})


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x.slice(-1, part * size, size) for part in range(count)]


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip(x, -limit, limit)


def _sweep(
    cell: Cell, gates: Tensor, initial: Sequence[Tensor], lengths: Tensor | None, is_reverse: bool, keeps_all: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """One direction: the hidden state of every step if it `keeps_all`, and the last states."""
    steps = gates.shape[0]

    def step(trip: Dim, states: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        time = steps - 1 - trip if is_reverse else trip
        states, earlier = cell(gates.pick(0, time), *states), states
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


def _recur(
    make_cell: Callable[[int, Tensor, Tensor, Sequence[Activation]], tuple[Tensor, Cell]],
    gate_count: int,
    default_activations: Sequence[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    node: Node,
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Tensor | None]:
    """`make_cell(direction, R transposed, Rb, activations)` gives the bias that can join `Wb`, and the cell."""
    x, w, r, bias, lengths = operands
    check_choice("direction", direction, _DIRECTIONS)
    check_choice("layout", layout, (0, 1))
    require(int(x.rank == r.rank == 3), "X and R must have rank 3, but have shapes ", x.shape, " and ", r.shape)
    x = x.move_axis(layout, 0)
    (steps, batch, features), ways, each = x.shape, len(_DIRECTIONS[direction]), len(default_activations)
    hidden = r.shape[2] if hidden_size is None else hidden_size
    w, r = w.conform((ways, gate_count * hidden, features), "W"), r.conform((ways, gate_count * hidden, hidden), "R")
    bias_shape, state_shape = (
        (ways, 2 * gate_count * hidden),
        (batch, ways, hidden) if layout else (ways, batch, hidden),
    )
    bias = full(bias_shape, 0, x.dtype) if bias is None else bias.conform(bias_shape, "B")
    states = [
        full(state_shape, 0, x.dtype) if s is None else s.conform(state_shape, "an initial state") for s in initial
    ]
    if lengths is not None:
        lengths = lengths.conform((batch,), "sequence_lens").cast(INT64).unsqueeze(1)
        require(1 - ((lengths < 0) | (lengths > steps)).max().dim(), "sequence_lens must be from 0 to ", steps)
    names = activations or tuple(default_activations) * ways
    if len(names) not in (each * ways, each * 2):
        raise InvalidError("bad-attribute", f"there must be {each * ways} activations, not {len(names)}")
    chosen = list(_read_activations(names, alpha=iter(activation_alpha), beta=iter(activation_beta)))
    outputs, finals = [], []
    for way, is_reverse in enumerate(_DIRECTIONS[direction]):
        input_bias, state_bias = _parts(bias.pick(0, way), 2)
        state_bias, cell = make_cell(way, r.pick(0, way).transpose((1, 0)), state_bias, chosen[way * each :][:each])
        gates = matmul(x, w.pick(0, way).transpose((1, 0))) + (input_bias + state_bias)
        first = [state.pick(layout, way) for state in states]
        output, last = _sweep(cell, gates, first, lengths, is_reverse, any(node.wanted[:1]))
        outputs += output
        finals.append(last)
    y = stack(outputs, 1).move_axis(2, 0 if layout else 2) if outputs else None
    return [y, *(stack(ends, layout) for ends in zip(*finals, strict=True))]


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    node: Node,
    clip: float | None = None,
    **options: Any,
) -> list[Tensor | None]:
    """A sequence of length 0 ends in a state of zeros, as in ONNX Runtime."""

    def make_cell(way: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> tuple[Tensor, Cell]:
        return bias, lambda given, h: [chosen[0](_clipped(given + matmul(h, r), clip))]

    return _recur(make_cell, 1, ["Tanh"], (x, w, r, bias, lengths), [hidden], node, **options)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    node: Node,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> list[Tensor | None]:
    """A sequence of length 0 ends in a state of zeros, as in ONNX Runtime."""

    def make_cell(way: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> tuple[Tensor, Cell]:
        (f, g), size = chosen, r.shape[0]

        def cell(given: Tensor, h: Tensor) -> list[Tensor]:
            recalled = matmul(h, r) + bias if linear_before_reset else matmul(h, r.slice(1, 0, 2 * size))
            update, reset = _parts(f(_clipped(given.slice(1, 0, 2 * size) + recalled.slice(1, 0, 2 * size), clip)), 2)
            memory = reset * _parts(recalled, 3)[2] if linear_before_reset else matmul(reset * h, _parts(r, 3)[2])
            return [(1 - update) * g(_clipped(_parts(given, 3)[2] + memory, clip)) + update * h]

        return bias.like(0) if linear_before_reset else bias, cell

    return _recur(make_cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [hidden], node, **options)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
    input_forget: int,
    clip: float | None = None,
    **options: Any,
) -> list[Tensor | None]:
    """As in ONNX Runtime, `clip` bounds the gates and not the cell, and a sequence of length 0 ends in zeros."""

    def make_cell(way: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> tuple[Tensor, Cell]:
        f, g, squash = chosen

        def gate(sums: Sequence[Tensor], which: int, c: Tensor) -> Tensor:
            if peepholes is None:
                return f(_clipped(sums[which], clip))
            weights = peepholes.conform((w.shape[0], 3 * r.shape[0]), "P").pick(0, way)
            return f(_clipped(sums[which] + _parts(weights, 3)[which] * c, clip))

        def cell(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            # The order is input, output, forget, cell.
            sums = _parts(given + matmul(h, r), 4)
            admitted = gate(sums, 0, c)
            c = (1 - admitted if input_forget else gate(sums, 2, c)) * c + admitted * g(_clipped(sums[3], clip))
            return [gate(sums, 1, c) * squash(c), c]

        return bias, cell

    operands = (x, w, r, bias, lengths)
    return _recur(make_cell, 4, ["Sigmoid", "Tanh", "Tanh"], operands, [hidden, memory], node, **options)
