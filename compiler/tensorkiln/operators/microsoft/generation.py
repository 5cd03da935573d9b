"""Operators that run a language model to the end of its text: greedily, by sampling, or with beams."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorkiln.composites import softmax
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, F32, INT32, INT64, DeclaredTensorType
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.draws import make_key
from tensorkiln.maths.generation import scores as rules
from tensorkiln.maths.generation.beams import BeamRules, Beams
from tensorkiln.maths.reductions import position_of
from tensorkiln.maths.scans import cumulative
from tensorkiln.maths.softmax import log_softmax
from tensorkiln.operators.microsoft.decoders import Decoder, decoder_only, encoder_decoder, for_each_beam
from tensorkiln.operators.microsoft.schemas import contributed, declared_float, filled_out, refuse
from tensorkiln.operators.registry import Node
from tensorkiln.primitives import (
    Tensor,
    arange,
    as_size,
    check_indices,
    constant,
    full,
    loop,
    minimum,
    require,
    scatter,
    take,
    where,
)

_GPT, _T5, _WHISPER = range(3)
_LIMITS = "max_length:int32 min_length?:int32"
_MASKS = "repetition_penalty?:T vocab_mask?:int32 prefix_vocab_mask?:int32 attention_mask?:int32"
_BEAMS = (
    f"input_ids:Prompt {_LIMITS} num_beams:int32 num_return_sequences:int32 length_penalty?:T {_MASKS} "
    "decoder_input_ids?:int32 logits_processor?:int32"
)
_FOUND = "sequences:int32 sequences_scores?:T scores?:T"
_SHARED_OPTIONS = {
    "decoder": "Subgraph",
    "init_decoder": "Subgraph",
    "encoder": "Subgraph",
    "model_type": "int",
    "eos_token_id": "int",
    "pad_token_id": "int",
    "decoder_start_token_id": "int",
    "no_repeat_ngram_size": "int",
    "vocab_size": "int",
}
_WHISPER_TOKENS = ("translate", "transcribe", "start_of_lm", "no_speech", "no_timestamps", "beginning_timestamp")

# From the logits, the length so far and a state whose first tensor is the sequences: the next state, whether to go on,
# and which row each row continues, if not itself.
Choice = Callable[[Tensor, Dim, Sequence[Tensor]], tuple[Sequence[Tensor], Tensor, Tensor | None]]


@dataclass(frozen=True)
class _Search:
    """The operands and attributes that all of these operators have."""

    options: dict[str, Any]
    max_length: Tensor
    min_length: Tensor | None
    repetition_penalty: Tensor | None
    vocab_mask: Tensor | None
    prefix_vocab_mask: Tensor | None
    attention_mask: Tensor | None

    def __post_init__(self) -> None:
        if missing := [name for name in ("decoder", "eos_token_id", "pad_token_id") if name not in self.options]:
            raise InvalidError("bad-attribute", f"the attribute '{missing[0]}' is required")

    def decoder(self, x: Tensor, width: Dim, kind: int, prompt: Tensor | None = None) -> Decoder:
        check_choice("model_type", kind, (_GPT, _T5, _WHISPER))
        check_rank(x, 3 if kind == _WHISPER else 2, "input_ids")
        if (x.dtype is INT32) == (kind == _WHISPER):
            raise InvalidError("type-mismatch", f"input_ids cannot be {x.dtype} for model_type {kind}")
        options, mask, padding = self.options, self.attention_mask, self.options["pad_token_id"]
        room = as_size(self.max_length.dim(), "max_length")
        if kind == _GPT:
            return decoder_only(options["decoder"], options.get("init_decoder"), x, mask, width, room, padding)
        if prompt is None or kind == _T5:
            check_at_least("decoder_start_token_id", options.get("decoder_start_token_id", -1), 0)
            prompt = full((x.shape[0], 1), options["decoder_start_token_id"], INT32)
        if "encoder" not in options:
            raise InvalidError("bad-attribute", f"model_type {kind} needs an encoder")
        check_rank(prompt, 2, "decoder_input_ids")
        given = [x]
        if kind == _T5:
            # Only padding at the start is hidden: the end of a text may be the same token.
            given.append(minimum(cumulative("add", (~x.equal(padding)).cast(INT32), 1), 1) if mask is None else mask)
        return encoder_decoder(options["decoder"], options["encoder"], given, prompt, width, room)

    def words(self, logits: Tensor) -> Tensor:
        """The logits may be padded past the vocabulary."""
        size = self.options.get("vocab_size", -1)
        require(
            dims.at_most(size, logits.shape[1]), f"vocab_size is {size}, but there are ", logits.shape[1], " logits"
        )
        return logits.slice(1, 0, size) if size > 0 else logits

    def restrict(self, scores: Tensor, tokens: Tensor, decoder: Decoder) -> Tensor:
        (batch, start), length, words = decoder.prompt.shape, tokens.shape[1], scores.shape[1]
        if self.repetition_penalty is not None:
            scores = rules.penalise_repeats(scores, tokens, self.repetition_penalty.scalar().cast(F32))
        barred = constant(False, BOOL)
        if (size := self.options.get("no_repeat_ngram_size", 0)) > 0:
            barred |= rules.would_repeat(scores, tokens, size)
        if self.vocab_mask is not None:
            barred |= self.vocab_mask.conform((words,), "vocab_mask").equal(0)
        if self.prefix_vocab_mask is not None:
            flags = for_each_beam(self.prefix_vocab_mask.conform((batch, words), "prefix_vocab_mask"), decoder.width)
            barred |= flags.equal(0) & constant(length, INT64).equal(start)
        if self.min_length is not None:
            barred |= arange(words).equal(self.options["eos_token_id"]) & (self.min_length.scalar() > length)
        return where(barred, rules.FORBIDDEN, scores)

    def padded_prompt(self, decoder: Decoder) -> Tensor:
        (_, length), room = decoder.prompt.shape, decoder.room
        require(dims.less(0, length) * dims.less(length, room), "max_length is ", room, ", and the prompt has ", length)
        return for_each_beam(decoder.prompt, decoder.width).pad(
            (0, 0), (0, room - length), self.options["pad_token_id"]
        )

    def run(self, decoder: Decoder, state: Sequence[Tensor], choose: Choice) -> tuple[Sequence[Tensor], Dim]:
        """The last state, and the length of its sequences."""
        (batch, start), count, shapes = decoder.prompt.shape, len(state), [x.shape for x in state]

        def advance(
            logits: Tensor, length: Dim, state: Sequence[Tensor], caches: Sequence[Tensor]
        ) -> tuple[Tensor, list[Tensor]]:
            state, goes_on, sources = choose(self.words(logits), length, state)
            caches = [x if sources is None else take(x, sources, x.rank - 4) for x in caches]
            return goes_on, [*map(Tensor.conform, state, shapes), constant(length + 1, INT64), *caches]

        goes_on, carried, first = None, [*state, constant(start, INT64), *decoder.first_caches()], start
        if decoder.logits is not None:
            (goes_on, carried), first = advance(decoder.logits, start, state, decoder.first_caches()), start + 1

        def step(trip: Dim, carried: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            length, state = first + trip, carried[:count]
            seen = length - 1 if decoder.logits is not None else dims.less(0, trip) * (length - 1)
            tokens = state[0].reshape((batch * decoder.width, decoder.room)).slice(1, 0, length)
            logits, caches = decoder.run(tokens, as_size(seen), carried[count + 1 :])
            return advance(logits, length, state, caches)

        results = loop(decoder.room - first, carried, step, goes_on)
        return results[:count], results[count].dim()


def _one_at_a_time(search: _Search, ids: Tensor, pick: Callable[[Tensor], Tensor]) -> Tensor:
    check_choice("model_type", search.options.get("model_type", _GPT), (_GPT,))
    decoder = search.decoder(ids, 1, _GPT)

    def choose(logits: Tensor, length: Dim, state: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, None]:
        sequences, has_ended = state
        token = pick(search.restrict(logits, sequences.slice(1, 0, length), decoder)).cast(INT32)
        has_ended |= token.equal(search.options["eos_token_id"])
        sequences = where(arange(decoder.room).equal(length) & ~has_ended, token, sequences)
        return [sequences, has_ended], ~has_ended.min(), None

    return search.run(decoder, [search.padded_prompt(decoder), full((ids.shape[0], 1), False, BOOL)], choose)[0][0]


@contributed("GreedySearch", f"input_ids:int32 {_LIMITS} {_MASKS} -> sequences:int32", hints=_SHARED_OPTIONS)
def greedy_search(ids: Tensor, *operands: Any, **options: Any) -> Tensor:
    search = _Search(options, *filled_out(operands, 6))
    return _one_at_a_time(search, ids, lambda scores: position_of("max", scores, 1))


@contributed(
    "Sampling",
    f"input_ids:int32 {_LIMITS} {_MASKS} presence_mask?:int32 seed?:int32 -> sequences:int32 filtered_logits?:T",
    hints=_SHARED_OPTIONS | {"custom": "int"},
)
def sample_text(
    ids: Tensor,
    *operands: Any,
    node: Node,
    temperature: float = 1,
    top_p: float = 0,
    filter_value: float = -1e20,
    min_tokens_to_keep: int = 0,
    presence_penalty: float = 0,
    **options: Any,
) -> Tensor:
    """A seed gives the same text on every run, though not ONNX Runtime's text. Without `filtered_logits`."""
    refuse(filtered_logits=any(node.wanted[1:]))
    *shared, present, seed = filled_out(operands, 8)

    def pick(scores: Tensor) -> Tensor:
        scores = scores / temperature if temperature > 0 else scores
        if present is not None:
            scores = scores - present.conform(scores.shape, "presence_mask").cast(F32) * presence_penalty
        key = make_key(0)
        key = key if seed is None else key ^ seed.scalar().cast(key.dtype)
        return rules.draw(rules.keep_nucleus(scores, top_p, min_tokens_to_keep, filter_value), key)

    return _one_at_a_time(_Search(options, *shared), ids, pick)


def _timestamp_tokens(options: dict[str, Any]) -> rules.TimestampTokens:
    token = {name: options.get(f"{name}_token_id", -1) for name in ("eos", "decoder_start", *_WHISPER_TOKENS)}
    never = token["no_timestamps"], token["start_of_lm"]
    only_in_prompt = token["decoder_start"], token["translate"], token["transcribe"]
    return rules.TimestampTokens(token["eos"], token["beginning_timestamp"], never, only_in_prompt)


def _search_beams(
    x: Tensor, operands: Sequence[Any], node: Node, kind: int, options: dict[str, Any]
) -> list[Tensor | None]:
    longest, shortest, widths, wanted, length_penalty, *masks, prompt, processor, _, _, heat = filled_out(operands, 14)
    search, width = _Search(options, longest, shortest, *masks), as_size(widths.dim(), "num_beams")
    count = as_size(wanted.dim(), "num_return_sequences")
    require(
        dims.less(0, count) * dims.at_most(count, width), "num_return_sequences is ", count, ", of ", width, " beams"
    )
    decoder = search.decoder(x, width, kind, prompt)
    (batch, start), penalty = decoder.prompt.shape, constant(1, F32) if length_penalty is None else length_penalty
    stops_early = bool(options.get("early_stopping"))
    beam_rules = BeamRules(options["eos_token_id"], options["pad_token_id"], penalty.scalar().cast(F32), stops_early)
    state = list(Beams.start(search.padded_prompt(decoder).reshape((batch, width, decoder.room))))
    if any(node.wanted[2:3]):
        state.append(full((decoder.room - start, batch, width, _vocabulary_size(options)), 0, F32))

    def choose(logits: Tensor, length: Dim, state: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
        beams, log = Beams(*state[:6]), state[6:]
        tokens = beams.sequences.reshape((batch * width, decoder.room)).slice(1, 0, length)
        scores = search.restrict(log_softmax(logits, axis=1), tokens, decoder)
        scores = scores if heat is None else where(heat.scalar() > 0, scores / heat.scalar().cast(F32), scores)
        if kind == _WHISPER and processor is not None:
            scores = where(
                processor.scalar().equal(1), rules.pair_timestamps(scores, tokens, _timestamp_tokens(options)), scores
            )
        totals = scores.reshape((batch, width, scores.shape[1])) + beams.scores.unsqueeze(2)
        log = [scatter(each, totals.conform(each.shape[1:]), lambda at: (length - start, *at)) for each in log]
        beams, sources = beam_rules.extend(beams, totals, length)
        return [*beams, *log], ~beams.is_done.min(), sources

    last, length = search.run(decoder, state, choose)
    beams = Beams(*last[:6])
    beams = beams.finish(beams.sequences, beam_rules.normalised(beams.scores, length), constant(True, BOOL))
    scores = [beams.finished_scores.slice(1, 0, count), *last[6:]]
    results: list[Tensor | None] = [beams.finished.slice(1, 0, count), None, None, None, None]
    results[1 : 1 + len(scores)] = [each.cast(declared_float(node, at)) for at, each in enumerate(scores, 1)]
    if any(node.wanted[4:]) and decoder.logits is not None:
        silence = check_indices(
            constant(options.get("no_speech_token_id", -1), INT64), decoder.logits.shape[1], "no_speech_token_id"
        )
        results[4] = (
            take(softmax(search.words(decoder.logits), [1]), silence, 1)
            .slice(0, 0, batch, width)
            .cast(declared_float(node, 4))
        )
    return results


def _vocabulary_size(options: dict[str, Any]) -> int:
    match options.get("vocab_size", -1), options["decoder"].result_types[0]:
        case (int(size), _) if size > 0:
            return size
        case _, DeclaredTensorType(shape=(_, _, int(size))):
            return size
    raise InvalidError("bad-attribute", "the output 'scores' needs vocab_size, or a declared shape of the logits")


@contributed("BeamSearch", f"{_BEAMS} -> {_FOUND}", hints=_SHARED_OPTIONS | {"early_stopping": "int"}, widens=False)
def beam_search(x: Tensor, *operands: Any, node: Node, **options: Any) -> list[Tensor | None]:
    return _search_beams(x, operands, node, options.get("model_type", _GPT), options)


@contributed(
    "WhisperBeamSearch",
    f"{_BEAMS} cross_qk_layer_head?:int32 extra_decoding_ids?:int32 temperature?:T "
    f"-> {_FOUND} cross_qk?:float non_speech_probs?:T",
    hints=_SHARED_OPTIONS
    | dict.fromkeys(
        ("early_stopping", "decoder_output_cross_qk", *(f"{name}_token_id" for name in _WHISPER_TOKENS)), "int"
    ),
    widens=False,
)
def whisper_beam_search(x: Tensor, *operands: Any, node: Node, **options: Any) -> list[Tensor | None]:
    """Without `cross_qk` and `extra_decoding_ids`, which only ONNX Runtime's CUDA kernel has."""
    refuse(cross_qk=any(node.wanted[3:4]), extra_decoding_ids=filled_out(operands, 14)[12])
    return _search_beams(x, operands, node, _WHISPER, options)
