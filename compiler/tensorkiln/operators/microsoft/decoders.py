"""The subgraphs of a generating operator, fed as ONNX Runtime feeds those of GPT-2, T5 and Whisper."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F32, INT32, DeclaredTensorType, DType
from tensorkiln.maths.checks import check_at_least, check_rank
from tensorkiln.maths.scans import cumulative
from tensorkiln.operators.registry import Subgraph
from tensorkiln.primitives import Tensor, as_size, constant, full, replace_at, require, tabulate


@dataclass(frozen=True)
class Decoder:
    """Rows are a batch's beams. `leading(tokens, seen)` gives the inputs before the caches, for rows of tokens.

    `logits` are those after the prompt, and `caches` hold it, if another subgraph has read it already.
    """

    graph: Subgraph
    prompt: Tensor
    width: Dim
    room: Dim
    leading: Callable[[Tensor, Dim], list[Tensor]]
    caches: list[Tensor]
    fixed: Sequence[Tensor] = ()
    logits: Tensor | None = None
    # How many inputs follow the caches. With any, the caches have all their room from the start.
    trailing: int = 0

    def first_caches(self) -> list[Tensor]:
        nothing = (0,) * self.caches[0].rank
        grown = [
            cache.pad(nothing, replace_at(nothing, cache.rank - 2, self.room - cache.shape[-2]))
            for cache in self.caches
        ]
        return grown if self.trailing else self.caches

    def run(self, tokens: Tensor, seen: Dim, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The next token's logits and the new caches, when the caches have `seen` so many of the `tokens`."""
        # The caches are reordered with the beams, so each beam finds its past in its own.
        own = tabulate((self.prompt.shape[0], self.width, self.room), lambda at: at[1]).cast(INT32)
        trailing = [constant([seen], INT32), constant([self.width], INT32), own][: self.trailing]
        logits, *present = self.graph(*self.leading(tokens, seen), *caches, *self.fixed, *trailing)
        if len(present) < len(caches):
            raise InvalidError("wrong-count", f"its decoder takes {len(caches)} caches, and gives {len(present)}")
        return _last(logits, tokens.shape[0]), present[: len(caches)]


def for_each_beam(x: Tensor, width: Dim) -> Tensor:
    return x.at(replace_at(x.shape, 0, x.shape[0] * width), lambda at: replace_at(at, 0, at[0] // width))


def _last(logits: Tensor, rows: Dim) -> Tensor:
    check_rank(logits, 3, "the logits")
    require(dims.less(0, logits.shape[1]), "there are no logits")
    return logits.conform((rows, *logits.shape[1:]), "the logits").pick(1, logits.shape[1] - 1).cast(F32)


def _declared(graph: Subgraph) -> list[DeclaredTensorType]:
    types = [type for type in graph.argument_types if isinstance(type, DeclaredTensorType) and type.dtype]
    if len(types) < max(len(graph.argument_types), 2):
        raise InvalidError("wrong-count", "its decoder must take tokens and caches, and declare their types")
    return types


def _count_trailing(count: int) -> int:
    if count not in (0, 1, 3):
        raise InvalidError("wrong-count", f"its decoder has {count} inputs after its caches, and must have 0, 1 or 3")
    return count


def decoder_only(
    graph: Subgraph, first_graph: Subgraph | None, ids: Tensor, mask: Tensor | None, width: Dim, room: Dim, padding: int
) -> Decoder:
    check_rank(ids, 2, "input_ids")
    (batch, length), types, layers = ids.shape, _declared(graph), len(graph.result_types) - 1
    later = as_size(room - length, "max_length less the prompt's length")
    is_word = ~ids.equal(padding)
    counts = is_word.cast(INT32).pad((0, 0), (0, later), 1)
    positions = for_each_beam(cumulative("add", counts, 1, exclusive=True) * counts, width)
    flags = counts if mask is None else mask.conform(ids.shape, "attention_mask").pad((0, 0), (0, later), 1)
    flags = for_each_beam(flags, width)

    def leading(tokens: Tensor, seen: Dim) -> list[Tensor]:
        new = tokens.shape[1] - seen
        return [tokens.slice(1, seen, new), positions.slice(1, seen, new), flags.slice(1, 0, tokens.shape[1])]

    def empty(type: DeclaredTensorType) -> Tensor:
        match type:
            case DeclaredTensorType(dtype=DType() as dtype, shape=(_, _, int(heads), _, int(size))):
                return full((2, batch * width, heads, 0, size), 0, dtype)
        raise InvalidError("shape-mismatch", "its decoder must declare each cache as (2, batch, heads, length, size)")

    trailing = _count_trailing(len(types) - 3 - layers)
    check_at_least("the number of its decoder's caches", layers, 1)
    decoder = Decoder(graph, ids, width, room, leading, list(map(empty, types[3 : 3 + layers])), trailing=trailing)
    if first_graph is None:
        return decoder
    first = replace(decoder, graph=first_graph, trailing=_count_trailing(len(first_graph.argument_types) - 3 - layers))
    logits, caches = first.run(for_each_beam(ids, width), 0, first.first_caches())
    return replace(decoder, logits=logits, caches=caches)


def encoder_decoder(
    graph: Subgraph, encoder: Subgraph, given: Sequence[Tensor], prompt: Tensor, width: Dim, room: Dim
) -> Decoder:
    """The encoder takes what is `given`, and may read the prompt too. The decoder may take the last of those again."""
    types = _declared(graph)
    is_float = [type.dtype is not None and type.dtype.is_float for type in types]
    layers, takes_states = divmod(sum(is_float), 4)
    if not layers or takes_states > 1 or not 0 < is_float.index(True) <= len(given) + 1:
        raise InvalidError("wrong-count", "its decoder must take tokens, and four caches for each layer")
    repeated = is_float.index(True) - 1
    trailing = _count_trailing(len(types) - 1 - repeated - sum(is_float))
    encoded = [
        for_each_beam(x, width) for x in encoder(*[*given, prompt][: max(len(encoder.argument_types), len(given))])
    ]
    context = [for_each_beam(x, width) for x in given[len(given) - repeated :]] + encoded[1 : 1 + takes_states]
    takes_one = (types[0].shape or ())[1:] == (1,)

    def leading(tokens: Tensor, seen: Dim) -> list[Tensor]:
        return [tokens.slice(1, tokens.shape[1] - 1, 1) if takes_one else tokens, *context]

    for cache in (fixed := encoded[-2 * layers :]):
        check_rank(cache, 4, "a cache")
    if len(encoded) == 2 * layers and not takes_states:
        caches, logits = [full(replace_at(x.shape, 2, 0), 0, x.dtype) for x in fixed], None
    elif len(encoded) == 2 + 4 * layers:
        caches, logits = encoded[2 : -2 * layers], _last(encoded[0], prompt.shape[0] * width)
    else:
        raise InvalidError("wrong-count", f"its encoder gives {len(encoded)} outputs, for a decoder of {layers} layers")
    return Decoder(graph, prompt, width, room, leading, caches, fixed, logits, trailing)
