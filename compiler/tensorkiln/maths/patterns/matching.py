"""Tensors of strings against patterns. The time is linear in the text, whatever the pattern."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INT64, STRING, UINT32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.maths.patterns.alphabet import MAX_ENTRIES
from tensorkiln.maths.patterns.automata import build_automaton
from tensorkiln.maths.patterns.library import too_large
from tensorkiln.maths.patterns.terms import parse
from tensorkiln.primitives import Tensor, as_size, constant, kernel

MAX_LENGTH = 100_000
# The runtime calls itself once for each.
MAX_SEPARATORS = 256
_KIND_BITS = 3
_NOT_UTF8, _CUTS_A_CHARACTER = -1, -2


def _table(patterns: Sequence[str]) -> Tensor:
    """The automaton, laid out as `patterns.c` reads it."""
    if sum(map(len, patterns)) > MAX_LENGTH:
        raise too_large("characters", MAX_LENGTH)
    automaton = build_automaton([parse(pattern) for pattern in patterns])
    alphabet = automaton.alphabet
    moves: list[int] = []
    rows: dict[int, tuple[int, int, int]] = {}
    records: list[int] = []
    for state in automaton.states:
        if id(state.moves) not in rows:
            symbols = range(min(state.moves, default=0), max(state.moves, default=-1) + 1)
            rows[id(state.moves)] = (symbols.start, len(symbols), len(moves))
            moves += (state.moves.get(symbol, 0) for symbol in symbols)
            if len(moves) > MAX_ENTRIES:
                raise too_large("entries in its tables", MAX_ENTRIES)
        records += (state.contexts, *state.forks, *rows[id(state.moves)], state.base)
    codes = [symbol << _KIND_BITS | alphabet.kinds[symbol] for symbol in alphabet.symbol_of_range]
    entries = [number for entry in automaton.entries for number in entry]
    counts = [len(automaton.states), len(codes), len(patterns)]
    return constant(np.array([*counts, *records, *alphabet.starts, *codes, *entries, *moves], np.uint32), UINT32)


def match_fully(x: Tensor, pattern: str) -> Tensor:
    def body(build: Builder, strings: Buffer, table: Buffer, matches: Buffer) -> None:
        build.call("tk_match_fully", [table, strings, x.count, matches])

    return kernel(body, [x, _table([pattern])], [(BOOL, x.shape)])[0]


def find_tokens(
    x: Tensor, patterns: Sequence[str], *, are_separators: bool, shortest: int, padding: str, marks: Sequence[str] = ()
) -> Tensor:
    """Each string's tokens along a new axis: the matches of one pattern, or what each separator in turn leaves.

    A token has at least `shortest` characters. The two `marks` enclose each row's tokens, if any row has one.
    """
    if len(patterns) > MAX_SEPARATORS:
        raise too_large("separators", MAX_SEPARATORS)
    table, margin = _table(patterns), len(marks) // 2

    def cut(build: Builder, table: Buffer, strings: Buffer, counts: Buffer, tokens: Buffer, stride: Dim) -> None:
        build.call("tk_find_tokens", [table, int(are_separators), shortest, strings, x.count, counts, tokens, stride])

    def count(build: Builder, strings: Buffer, table: Buffer, counts: Buffer) -> None:
        cut(build, table, strings, counts, counts, 0)
        with build.each(x.count) as at:
            build.require(counts[at].unequal(_NOT_UTF8), "the string at position ", at, " is not UTF-8")
            is_whole = counts[at].unequal(_CUTS_A_CHARACTER)
            build.require(is_whole, "a match ends inside a character of the string at position ", at)

    most = dims.maximum(kernel(count, [x, table], [(INT64, x.shape)])[0].max().dim(), 0)
    width = as_size(most + len(marks) * dims.less(0, most))

    def write(build: Builder, strings: Buffer, table: Buffer, fillers: Buffer, tokens: Buffer, counts: Buffer) -> None:
        with build.when(dims.less(0, width)):
            cut(build, table, strings, counts, tokens.offset(margin), width)
            with build.each(x.count) as at:
                row, end = tokens.offset(at * width), build.index(counts[at]) + margin
                with build.each(width, start=end) as column:
                    row[column] = fillers[0]
                if marks:
                    row[0], row[end] = fillers[1], fillers[2]

    fillers = constant([padding, *marks], STRING)
    return kernel(write, [x, table, fillers], [(STRING, (*x.shape, width)), (INT64, x.shape)])[0]
