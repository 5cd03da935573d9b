"""TfIdfVectorizer. Tokens become numbers, and the pool becomes a trie whose edges are one sorted table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, INT64, STRING
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_choice, check_ranks
from tensorkiln.operators.lookup import NOT_FOUND, bisect, find
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, constant, full, kernel, scatter

_CYCLES_PER_TOKEN = 60


@dataclass(frozen=True)
class _Trie:
    """An edge is `node * stride + token`, and a node is the position of the edge into it, plus 1. The root is 0."""

    stride: int
    edges: list[int]
    # For each edge, the number of the n-gram that ends with it, or `NOT_FOUND`.
    ends: list[int]


def _list_ngrams(tokens: Sequence[int], starts: Sequence[int]) -> list[tuple[int, ...]]:
    ngrams = []
    for length, (start, stop) in enumerate(pairwise([*starts, len(tokens)]), 1):
        if not 0 <= start <= stop or (stop - start) % length:
            message = f"ngram_counts puts the {length}-grams from {start} to {stop}, in a pool of {len(tokens)}"
            raise InvalidError("bad-attribute", message)
        ngrams += [tuple(tokens[at : at + length]) for at in range(start, min(stop, len(tokens)), length)]
    return ngrams


def _build_trie(ngrams: Sequence[tuple[int, ...]], stride: int) -> _Trie:
    """A level's nodes are numbered after those of the level before, so that the edges come out sorted."""
    trie = _Trie(stride, [], [])
    reached, depth = dict.fromkeys(range(len(ngrams)), 0), 0
    while reached:
        taken = {number: node * stride + ngrams[number][depth] for number, node in reached.items()}
        nodes = {edge: node for node, edge in enumerate(sorted(set(taken.values())), len(trie.edges) + 1)}
        depth += 1
        ending = {edge: number for number, edge in taken.items() if len(ngrams[number]) == depth}
        trie.edges.extend(nodes)
        trie.ends.extend(ending.get(edge, NOT_FOUND) for edge in nodes)
        reached = {number: nodes[edge] for number, edge in taken.items() if len(ngrams[number]) > depth}
    return trie


@operator("TfIdfVectorizer")
def vectorise_ngrams(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """A 1-gram counts once, whatever the skips."""
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    check_ranks(x, "the input", 1, 2)
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        message = f"n-grams cannot have lengths {min_gram_length} to {max_gram_length} with {max_skip_count} skips"
        raise InvalidError("bad-attribute", message)
    pool = pool_strings if x.dtype is STRING else pool_int64s
    numbers = {token: number for number, token in enumerate(dict.fromkeys(pool))}
    ngrams = _list_ngrams([numbers[token] for token in pool], ngram_counts)
    if not ngrams or len(ngram_indexes) < len(ngrams) or min(ngram_indexes) < 0:
        message = f"the pool for {x.dtype} has {len(ngrams)} n-grams, and ngram_indexes must give each a column"
        raise InvalidError("bad-attribute", message)
    width = max(ngram_indexes) + 1
    if weights and len(weights) != len(ngram_indexes):
        raise InvalidError("bad-attribute", f"there are {len(weights)} weights for {len(ngram_indexes)} n-grams")
    trie = _build_trie(ngrams, len(numbers))
    columns = [
        NOT_FOUND
        if end == NOT_FOUND or not min_gram_length <= len(ngrams[end]) <= max_gram_length
        else ngram_indexes[end]
        for end in trie.ends
    ]
    tokens = find(
        x if x.rank == 2 else x.unsqueeze(0), np.array(list(numbers), x.dtype.numpy if x.dtype is STRING else np.int64)
    )
    counts = _count(tokens, trie, columns, width, 0 if max_gram_length == 1 else max_skip_count)
    counts = (counts > 0).cast(F32) if mode == "IDF" else counts
    if weights and mode != "TF":
        counts = counts * scatter(
            full([width], 0, F32), constant(weights, F32), lambda _: [constant(ngram_indexes, INT64)]
        )
    return counts if x.rank == 2 else counts.pick(0, 0)


def _count(tokens: Tensor, trie: _Trie, columns: Sequence[int], width: int, skips: int) -> Tensor:
    rows, length = tokens.shape
    strides = dims.minimum(length, min(skips, dims.MAX_SIZE) + 1)

    def body(build: Builder, row: Register, text: Buffer, edges: Buffer, column_of: Buffer, counts: Buffer) -> None:
        with build.each(width) as column:
            counts[row, column] = 0
        with build.each(strides + 1, start=1) as stride, build.each(length) as start:
            node, at = build.variable(0, INT64), build.variable(start)
            with build.repeat_while(lambda: at.value < length):
                token = text[row, at.value]
                edge = token.equal(NOT_FOUND).select(
                    token, bisect(edges, len(trie.edges), node.value * trie.stride + token)
                )
                column = column_of[edge + 1]
                with build.when(column.unequal(NOT_FOUND) & (stride.equal(1) | (at.value > start))):
                    counts[row, column] = counts[row, column] + 1
                node.value = edge + 1
                at.value = edge.equal(NOT_FOUND).select(build.index(length), at.value + stride)

    tables = [constant(np.array(table), INT64) for table in (trie.edges, [NOT_FOUND, *columns])]
    cost = length * strides * _CYCLES_PER_TOKEN + width
    return kernel(body, [tokens, *tables], [(F32, (rows, width))], tasks=rows, cost=cost)[0]
