"""Operators along a sequence: Whisper's alignment of words, and early models of text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.composites import softmax
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_at_least, check_rank, check_ranks
from tensorkiln.maths.recurrent import Activation, Cell, lstm_cell
from tensorkiln.maths.time_warping import cheapest_path
from tensorkiln.operators.microsoft.schemas import contributed, filled_out
from tensorkiln.operators.recurrent import recur
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    check_indices,
    concat,
    full,
    matmul,
    maximum,
    replace_at,
    require,
    take,
    tanh,
    where,
    windows,
)


@contributed("UnfoldTensor", "input:Data -> output:Data", widens=False)
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    check_at_least("step", step, 1)
    check_at_least("size", size, 0)
    axis = x.axis(dim)
    require(dims.at_most(size, x.shape[axis]), f"a slice of {size} does not fit in an axis of ", x.shape[axis])
    shape = (*replace_at(x.shape, axis, (x.shape[axis] - size) // step + 1), size)
    return x.at(shape, lambda at: replace_at(at[:-1], axis, at[axis] * step + at[-1]))


@contributed("DynamicTimeWarping", "input:float -> output:int32")
def dynamic_time_warping(costs: Tensor) -> Tensor:
    check_ranks(costs, "the input", 2, 3)
    return cheapest_path(costs.reshape(costs.shape[-2:]))


@contributed(
    "WordConvEmbedding",
    "Sequence:int32 W:float B:float C:float -> Y:float",
    hints=dict.fromkeys(("char_embedding_size", "conv_window_size", "embedding_size"), "int"),
)
def embed_words_by_letters(letters: Tensor, filters: Tensor, bias: Tensor, table: Tensor) -> Tensor:
    check_rank(letters, 2, "Sequence")
    check_rank(filters, 4, "W")
    check_rank(table, 2, "C")
    width, taps, depth = filters.shape[0], filters.shape[2], table.shape[1]
    seen = windows(take(table, check_indices(letters, table.shape[0], "the letter"), 0), [taps], [1], [1])
    filters = filters.conform((width, 1, taps, depth), "W").reshape((width, taps * depth)).transpose((1, 0))
    y = tanh(matmul(seen.reshape((*seen.shape[:2], taps * depth)), filters) + bias.conform((width,), "B"))
    lengths = (letters > 0).cast(INT64).sum(1, keepdims=True)
    is_in_word = arange(seen.shape[1]) <= maximum(lengths - taps, 0)
    return where(letters.slice(1, 0, 1) > 0, where(is_in_word.unsqueeze(2), y, -1).max(1), 0)


@contributed(
    "AttnLSTM",
    "X:T W:T R:T B?:T sequence_lens?:int32 initial_h?:T initial_c?:T P?:T QW?:T MW?:T V?:T M?:T memory_seq_lens?:int32 "
    "AW?:T -> Y?:T Y_h?:T Y_c?:T",
    like=("LSTM", 7),
)
def attentive_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *operands: Any,
    node: Node,
    input_forget: int,
    clip: float | None = None,
    **options: Any,
) -> list[Tensor | None]:
    """Each step also takes what the step before it recalled from the memory `M`, by Bahdanau's attention."""
    bias, lengths, h, c, peepholes, *attention, memory, memory_lengths, layer = filled_out(operands, 11)
    if any(operand is None for operand in (*attention, memory)):
        raise InvalidError("wrong-count", "QW, MW, V and M are required")
    for operand, name in ((x, "X"), (w, "W"), (memory, "M")):
        check_rank(operand, 3, name)
    features = x.shape[2]
    recalled = as_size(w.shape[2] - features, "the width of W less that of X")

    def make_cell(way: int, r: Tensor, state_bias: Tensor, activations: Sequence[Activation]) -> Cell:
        def own(weights: Tensor) -> Tensor:
            return weights.conform((w.shape[0], *weights.shape[1:]), "a direction's weights").pick(0, way)

        asking, answering, weighing = map(own, attention)
        keys, gates = matmul(memory, answering), own(w).slice(1, features, recalled).transpose((1, 0))
        gaps = None if peepholes is None else own(peepholes).conform((3 * r.shape[0],), "P")
        cell = lstm_cell(r, state_bias, activations, peepholes=gaps, is_coupled=bool(input_forget), limit=clip)

        def step(given: Tensor, h: Tensor, c: Tensor, has_begun: Tensor) -> list[Tensor]:
            scores = matmul(tanh(keys + matmul(h, asking).unsqueeze(1)), weighing)
            if memory_lengths is not None:
                scores = stages.hide(scores, arange(scores.shape[1]) < memory_lengths.cast(INT64).unsqueeze(1))
            context = matmul(softmax(scores, [1]).unsqueeze(1), memory).pick(1, 0)
            context = context if layer is None else matmul(concat([h, context], 1), own(layer))
            given = given + matmul(context * has_begun.slice(1, 0, 1), gates)
            return [*cell.step(given, h, c), full(has_begun.shape, 1, h.dtype)]

        return Cell(step, cell.bias)

    given = x, w.slice(2, 0, features), r, bias, lengths
    return recur(make_cell, 4, ("sigmoid", "tanh", "tanh"), given, [h, c, None], node, **options)[:3]
