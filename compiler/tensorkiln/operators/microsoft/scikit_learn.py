"""What skl2onnx needs beyond `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.types import INT64, UINT8
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.operators.microsoft.schemas import contributed, refuse
from tensorkiln.operators.text.token_patterns import between_separators, matching
from tensorkiln.operators.text.words import cut_strings
from tensorkiln.primitives import Tensor, constant, sqrt


@contributed("CDist", "A:T B:T -> C:T")
def pairwise_distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    check_choice("metric", metric, ("sqeuclidean", "euclidean"))
    check_rank(a, 2, "A")
    check_rank(b, 2, "B")
    differences = a.unsqueeze(1) - b.conform((b.shape[0], a.shape[1]), "B")
    squares = (differences * differences).sum(2)
    return sqrt(squares) if metric == "euclidean" else squares


@contributed("Tokenizer", "X:string -> Y:string", sized_by_data=True)
def tokenise(
    x: Tensor, *, mark: int, mincharnum: int, pad_value: str, tokenexp: str = "", separators: Sequence[str] = ()
) -> Tensor:
    """Without `mark`. A token is one character of a class or a run of them, and a separator is one character."""
    refuse(mark=mark)
    check_at_least("mincharnum", mincharnum, 1)
    if bool(tokenexp) == bool(separators):
        raise InvalidError("bad-attribute", "exactly one of tokenexp and separators must be given")
    tokens = matching(tokenexp) if tokenexp else between_separators(separators)
    limits = max(tokens.shortest, mincharnum), tokens.longest

    def cut(text: Register, members: Buffer, parts: Buffer, room: Register) -> Register:
        return text.build.call_for(INT64, "tk_string_runs", text, members, *limits, parts, room)

    return cut_strings(x, cut, constant(list(tokens.members), UINT8), pad_value)[0]
