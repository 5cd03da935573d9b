"""Operators that match strings, split them into words, and sift those."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64, STRING
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.patterns.matching import match_fully
from tensorkiln.maths.selection.masks import marked_positions
from tensorkiln.maths.strings import case_table, change_case, join_strings
from tensorkiln.operators.lookup import NOT_FOUND, find
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, as_size, constant, kernel, require, take

_CASE_CHANGES = {"LOWER": str.lower, "UPPER": str.upper, "NONE": None}

operator("StringConcat")(join_strings)


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    """All of RE2's syntax, in time linear in the text. A byte that is not UTF-8 matches only `\\C`."""
    return match_fully(x, pattern)


@operator("StringSplit")
def split_strings(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    """Whitespace is ASCII's. An empty string has no parts, as in ONNX Runtime."""
    texts = constant([delimiter, ""], STRING)

    def cut(text: Register, texts: Buffer, parts: Buffer, room: Dim) -> Register:
        return text.build.call_for(INT64, "tk_string_split", text, texts[0], maxsplit, parts, room)

    def count(build: Builder, strings: Buffer, texts: Buffer, counts: Buffer) -> None:
        with build.each(x.count) as at:
            counts[at] = cut(strings[at], texts, counts, 0)

    (counts,) = kernel(count, [x, texts], [(INT64, x.shape)])
    width = as_size(dims.maximum(counts.max().dim(), 0))

    def write(build: Builder, strings: Buffer, texts: Buffer, parts: Buffer) -> None:
        with build.each(x.count) as at:
            row = parts.offset(at * width)
            with build.each(width, start=cut(strings[at], texts, row, width)) as column:
                row[column] = texts[1]

    return kernel(write, [x, texts], [(STRING, (*x.shape, width))])[0], counts


@operator("StringNormalizer")
def normalise_strings(
    x: Tensor, *, case_change_action: str, is_case_sensitive: int, stopwords: Sequence[str] = ()
) -> Tensor:
    """Case changes one character for one, by Unicode's rules, whatever the `locale`."""
    check_choice("case_change_action", case_change_action, _CASE_CHANGES)
    is_row = dims.equal(x.shape[0], 1) if x.rank == 2 else int(x.rank == 1)
    require(is_row, "the input must have the shape [C] or [1, C], but has ", x.shape)
    words = x.reshape([x.shape[-1]]) if x.rank == 1 else x.pick(0, 0)
    if not is_case_sensitive and stopwords:
        stopwords = [word.translate(case_table(str.lower)) for word in stopwords]
    if stopwords or dims.less(0, words.count) != 1:
        compared = change_case(words, str.lower) if stopwords and not is_case_sensitive else words
        words = _keep(words, find(compared, np.array(stopwords, object)).equal(NOT_FOUND))
    change = _CASE_CHANGES[case_change_action]
    words = words if change is None else change_case(words, change)
    return words if x.rank == 1 else words.unsqueeze(0)


def _keep(words: Tensor, is_kept: Tensor) -> Tensor:
    """The chosen words, or one empty string if there are none."""
    kept = take(words, marked_positions(is_kept), 0)
    return kept.pad([0], [dims.equal(kept.count, 0)], constant("", STRING))
