"""RNN, GRU and LSTM. Each names its cell, and `_recur` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.types import INT64
from tensorkiln.maths import activations as functions
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.recurrent import Activation, Cell, equal_parts, gru_cell, lstm_cell, plain_cell, sweep
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, full, require, stack, tanh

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


def recur(
    make_cell: Callable[[int, Tensor, Tensor, Sequence[Activation]], Cell],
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
    """`make_cell(direction, R transposed, Rb, activations)` gives the cell."""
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
        input_bias, state_bias = equal_parts(bias.pick(0, way), 2)
        cell = make_cell(way, r.pick(0, way).transpose((1, 0)), state_bias, chosen[way * each :][:each])
        gates = cell.input_share(x, w.pick(0, way).transpose((1, 0)), input_bias)
        first = [state.pick(layout, way) for state in states]
        output, last = sweep(cell, gates, first, lengths, is_reverse=is_reverse, keeps_all=any(node.wanted[:1]))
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

    def make_cell(_: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> Cell:
        return plain_cell(r, bias, chosen, limit=clip)

    return recur(make_cell, 1, ["Tanh"], (x, w, r, bias, lengths), [hidden], node, **options)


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

    def make_cell(_: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> Cell:
        return gru_cell(r, bias, chosen, resets_product=bool(linear_before_reset), limit=clip)

    return recur(make_cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [hidden], node, **options)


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

    def make_cell(way: int, r: Tensor, bias: Tensor, chosen: Sequence[Activation]) -> Cell:
        own = None if peepholes is None else peepholes.conform((w.shape[0], 3 * r.shape[0]), "P").pick(0, way)
        return lstm_cell(r, bias, chosen, peepholes=own, is_coupled=bool(input_forget), limit=clip)

    operands = (x, w, r, bias, lengths)
    return recur(make_cell, 4, ["Sigmoid", "Tanh", "Tanh"], operands, [hidden, memory], node, **options)
