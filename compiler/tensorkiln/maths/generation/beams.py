"""Beam search. Each of a batch's entries has `width` open sequences, and as many finished ones at most."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, F32, INT64
from tensorkiln.maths.indexing import gather_elements
from tensorkiln.maths.selection.sorting import top_k
from tensorkiln.primitives import Tensor, arange, concat, constant, full, take, where

# All beams start alike, so at first only one of them may go on.
_NOT_YET = -1e9


class Beams(NamedTuple):
    """Sequences are (batch, width, room), padded at their ends, and scores are (batch, width)."""

    sequences: Tensor
    scores: Tensor
    finished: Tensor
    finished_scores: Tensor
    finished_count: Tensor
    is_done: Tensor

    @staticmethod
    def start(sequences: Tensor) -> Beams:
        batch, width, _ = sequences.shape
        scores = where(arange(width).equal(0), 0, constant(_NOT_YET, F32)).broadcast_to((batch, width))
        nothing = full((batch, width), -math.inf, F32), full((batch, 1), 0, INT64), full((batch, 1), False, BOOL)
        return Beams(sequences, scores, sequences, *nothing)

    def finish(self, sequences: Tensor, scores: Tensor, is_finished: Tensor) -> Beams:
        """The best of those that were finished and those that now are."""
        width, is_finished = self.scores.shape[1], is_finished & ~self.is_done
        best, places = top_k(concat([self.finished_scores, where(is_finished, scores, -math.inf)], 1), axis=1, k=width)
        count = self.finished_count + is_finished.broadcast_to(scores.shape).cast(INT64).sum(1, keepdims=True)
        finished = _rows(concat([self.finished, sequences], 1), places)
        return self._replace(finished=finished, finished_scores=best, finished_count=count)


def _rows(sequences: Tensor, places: Tensor) -> Tensor:
    return sequences.at((*places.shape, sequences.shape[2]), lambda at: (at[0], places.unsqueeze(2), at[2]))


@dataclass(frozen=True)
class BeamRules:
    end: int
    padding: int
    length_penalty: Tensor
    stops_early: bool

    def normalised(self, scores: Tensor, length: Dim) -> Tensor:
        return scores / constant(length, F32).apply("pow", self.length_penalty)

    def extend(self, beams: Beams, totals: Tensor, length: Dim) -> tuple[Beams, Tensor]:
        """From the score of each beam with each next word, the next beams, and the row that each comes from."""
        batch, width, words = totals.shape
        # At most `width` of them end, so enough are left to go on.
        best, places = top_k(totals.reshape((batch, width * words)), axis=1, k=2 * width)
        sources, tokens = places / words, places.apply("rem", words)
        ends = tokens.equal(self.end)
        leading = _rows(beams.sequences, sources.slice(1, 0, width))
        was_done = beams.is_done
        beams = beams.finish(leading, self.normalised(best.slice(1, 0, width), length), ends.slice(1, 0, width))
        going_on = top_k(arange(2 * width) + where(ends, 2 * width, constant(0, INT64)), axis=1, k=width, largest=0)[1]
        scores, sources, tokens = (gather_elements(x, going_on, axis=1) for x in (best, sources, tokens))
        rows = where(was_done, 0, sources + arange(batch, rank=2) * width)
        tokens = where(was_done, self.padding, tokens).cast(beams.sequences.dtype).unsqueeze(2)
        room = beams.sequences.shape[2]
        sequences = where(
            arange(room).equal(length), tokens, take(beams.sequences.reshape((batch * width, room)), rows, 0)
        )
        is_done = beams.finished_count >= width
        if not self.stops_early:
            # ONNX Runtime steps through the candidates by `width`, and so an entry's hope depends on those before it.
            hope = best.reshape((best.count,)).at(best.shape, lambda at: [at[0] * width + at[1]]).max(1, keepdims=True)
            is_done &= beams.finished_scores.slice(1, width - 1, 1) >= self.normalised(hope, length)
        beams = beams._replace(sequences=sequences, scores=where(was_done, 0, scores), is_done=was_done | is_done)
        return beams, rows.reshape((batch * width,))
