"""Hashes and searches over sequences of tokens."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INT32, INT64, UINT32
from tensorkiln.maths.arithmetic import modulo
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.generation.scores import would_repeat
from tensorkiln.maths.hashes import murmur_hash
from tensorkiln.maths.ragged import Ragged, runs_from
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.microsoft.state_space import captured
from tensorkiln.primitives import Tensor, arange, as_size, concat, constant, loop, require, stack, where

_MAX_NGRAM = 64


@contributed("MurmurHash3", "X:Hashed -> Y:Word")
def murmur_hash_3(x: Tensor, *, seed: int = 0, positive: int = 1) -> Tensor:
    return murmur_hash(x, seed).bitcast(UINT32 if positive == 1 else INT32)


@contributed("NGramRepeatBlock", "input_ids:int64 scores:T -> scores_out:T")
def block_repeats(tokens: Tensor, scores: Tensor, *, ngram_size: int) -> Tensor:
    check_at_least("ngram_size", ngram_size, 1)
    check_rank(tokens, 2, "input_ids")
    check_rank(scores, 2, "scores")
    tokens = tokens.conform((scores.shape[0], tokens.shape[1]), "input_ids")
    return where(would_repeat(scores, tokens, ngram_size), -math.inf, scores)


@contributed(
    "BifurcationDetector",
    "src_tokens:int64 cur_tokens:int64 prev_suffix_match_idx:int64 pred_tokens?:int64 "
    "-> tokens:int64 suffix_match_idx:int64",
)
def detect_bifurcation(
    source: Tensor,
    tokens: Tensor,
    matched: Tensor,
    predicted: Tensor | None = None,
    *,
    min_ngram_size: int = 1,
    max_ngram_size: int = 3,
) -> list[Tensor]:
    check_at_least("min_ngram_size", min_ngram_size, 1)
    check_rank(source, 1, "src_tokens")
    check_rank(tokens, 1, "cur_tokens")
    if predicted is not None:
        start = as_size(matched.dim(), "prev_suffix_match_idx")
        rest = as_size(source.count - start, "what follows prev_suffix_match_idx")
        predicted = predicted.conform((rest + 1,), "pred_tokens")
        fork = where(predicted.slice(0, 0, rest).equal(source.slice(0, start, rest)), rest, arange(rest)).min()
        tokens = concat([tokens, predicted.slice(0, 0, dims.clamp(fork.dim(), 0, rest) + 1)], 0)

    def search(trip: Dim, found: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Ever longer ends of the tokens are sought, until the source lacks one. One found twice does not count."""
        size = min_ngram_size + trip
        places = dims.maximum(source.count - size + 1, 0)
        runs = source.at((places, size), lambda at: [at[0] + at[1]])
        matches = runs.equal(tokens.slice(0, tokens.count - size, size)).min(1)
        count, end = matches.cast(INT64).sum(), where(matches, arange(places) + size, source.count).min()
        return (count > 0) & (end < source.count), [where(count > 1, -1, where(count > 0, end, found[0]))]

    trips = dims.minimum(max_ngram_size, tokens.count) - min_ngram_size + 1
    return [tokens, loop(trips, [constant(-1, INT64)], search)[0].reshape(matched.shape)]


@dataclass(frozen=True)
class _NGrams:
    """Engram's hashes: of each token with up to `max_ngram_size - 1` before it, for several tables each."""

    multipliers: Tensor
    table_sizes: Tensor
    table_starts: Tensor | None
    end: Tensor | None
    pad_id: int
    max_ngram_size: int
    n_head_per_ngram: int
    reset_on_eos: int = 0

    def __post_init__(self) -> None:
        check_choice("max_ngram_size", self.max_ngram_size, range(2, _MAX_NGRAM))
        check_at_least("n_head_per_ngram", self.n_head_per_ngram, 1)

    def _nothing(self, ids: Tensor) -> Tensor:
        return ids.like(self.pad_id) if self.end is None else self.end.scalar()

    def with_history(self, ids: Tensor, past: Tensor | None) -> Tensor:
        check_rank(ids, 2, "input_ids")
        shape = (ids.shape[0], self.max_ngram_size - 1)
        return concat(
            [self._nothing(ids).broadcast_to(shape) if past is None else past.conform(shape, "the past"), ids], 1
        )

    def segments_with_history(self, segments: Tensor, past: Tensor | None) -> Tensor:
        """Without a past, the first segment reaches back."""
        first = segments.at((segments.shape[0], self.max_ngram_size - 1), lambda at: (at[0], constant(0, INT64)))
        return self.with_history(segments, first if past is None else past)

    def hashes(self, ids: Tensor, segments: Tensor | None) -> Tensor:
        """Both come with their history."""
        reach = self.max_ngram_size - 1
        length, heads = ids.shape[1] - reach, reach * self.n_head_per_ngram
        require(
            dims.less(reach, self.multipliers.count) * (self.multipliers.rank == 1),
            f"there must be {reach + 1} multipliers",
        )
        mixes, is_cut = [ids.slice(1, reach, length) * self.multipliers.pick(0, 0)], constant(False, BOOL)
        for back in range(1, reach + 1):
            earlier = ids.slice(1, reach - back, length)
            if self.reset_on_eos and self.end is not None:
                is_cut |= earlier.equal(self.end.scalar())
            if segments is not None:
                is_cut |= ~segments.slice(1, reach - back, length).equal(segments.slice(1, reach, length))
            mixes.append(mixes[-1] ^ where(is_cut, self._nothing(ids), earlier) * self.multipliers.pick(0, back))
        sizes = self.table_sizes.conform((heads,), "vocab_sizes")
        require((sizes > 0).min().dim(), "vocab_sizes must be positive")
        mixed = stack(mixes[1:], 2).at(
            (ids.shape[0], length, heads), lambda at: (*at[:2], at[2] // self.n_head_per_ngram)
        )
        places = modulo(mixed, sizes)
        return places if self.table_starts is None else places + self.table_starts.conform((heads,), "head_offsets")


@contributed(
    "NGramHashMapping",
    "input_ids:Index multipliers:Index vocab_sizes:Index past_ids?:Index head_offsets?:Index eos_token_id?:Index "
    "segment_ids?:int32 -> hash_ids:Index present_ids?:Index",
)
def hash_ngrams(
    ids: Tensor,
    multipliers: Tensor,
    sizes: Tensor,
    past: Tensor | None = None,
    starts: Tensor | None = None,
    end: Tensor | None = None,
    segments: Tensor | None = None,
    *,
    pad_id: int,
    max_ngram_size: int,
    n_head_per_ngram: int,
    reset_on_eos: int = 0,
) -> list[Tensor]:
    ngrams = _NGrams(multipliers, sizes, starts, end, pad_id, max_ngram_size, n_head_per_ngram, reset_on_eos)
    whole = ngrams.with_history(ids, past)
    segments = (
        None if segments is None else ngrams.segments_with_history(segments.conform(ids.shape, "segment_ids"), None)
    )
    return [ngrams.hashes(whole, segments), whole.slice(1, ids.shape[1], max_ngram_size - 1)]


@contributed(
    "VarlenNGramHashMapping",
    "input_ids:Index multipliers:Index vocab_sizes:Index cumulative_sequence_length:int32 past_ids?:Index "
    "head_offsets?:Index eos_token_id?:Index segment_ids?:int32 past_segment_ids?:int32 capture_count?:int32 "
    "-> hash_ids:Index present_ids?:Index present_segment_ids?:int32 state_update?:Index",
)
def hash_ragged_ngrams(
    ids: Tensor,
    multipliers: Tensor,
    sizes: Tensor,
    offsets: Tensor,
    past: Tensor | None = None,
    starts: Tensor | None = None,
    end: Tensor | None = None,
    segments: Tensor | None = None,
    past_segments: Tensor | None = None,
    capture_count: Tensor | None = None,
    *,
    pad_id: int,
    max_ngram_size: int,
    n_head_per_ngram: int,
    reset_on_eos: int = 0,
    state_update_capacity: int = 0,
) -> list[Tensor | None]:
    check_rank(ids, 1, "input_ids")
    ngrams = _NGrams(multipliers, sizes, starts, end, pad_id, max_ngram_size, n_head_per_ngram, reset_on_eos)
    ragged, reach = Ragged(offsets, ids.count), max_ngram_size - 1
    whole = ngrams.with_history(ragged.padded(ids), past)
    segments = None if segments is None else ngrams.segments_with_history(ragged.padded(segments), past_segments)
    present = [None if x is None else runs_from(x, ragged.lengths, reach) for x in (whole, segments)]
    states = whole.at((ragged.batch, ragged.longest, reach), lambda at: (at[0], at[1] + 1 + at[2]))
    update = captured(states, capture_count, ragged.lengths, state_update_capacity, pad_id)
    return [ragged.packed(ngrams.hashes(whole, segments)), *present, update]
