"""What skl2onnx needs beyond `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.patterns.matching import find_tokens
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor, sqrt


@contributed("CDist", "A:T B:T -> C:T")
def pairwise_distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    check_choice("metric", metric, ("sqeuclidean", "euclidean"))
    check_rank(a, 2, "A")
    check_rank(b, 2, "B")
    differences = a.unsqueeze(1) - b.conform((b.shape[0], a.shape[1]), "B")
    squares = (differences * differences).sum(2)
    return sqrt(squares) if metric == "euclidean" else squares


@contributed("Tokenizer", "X:string -> Y:string")
def tokenise(
    x: Tensor, *, mark: int, mincharnum: int, pad_value: str, tokenexp: str = "", separators: Sequence[str] = ()
) -> Tensor:
    """Patterns are as in RegexFullMatch. The leftmost match wins, at its longest. `separators` overrule `tokenexp`.

    An input that is empty only at run time still gains an axis, where ONNX Runtime drops one.
    """
    check_at_least("mincharnum", mincharnum, 1)
    if not tokenexp and not separators:
        raise InvalidError("bad-attribute", "either tokenexp or separators must be given")
    patterns, are_separators = list(separators or [tokenexp]), bool(separators)
    if patterns == ["" if are_separators else "."]:
        if mincharnum > 1:
            raise InvalidError("bad-attribute", f"each token is one character, so mincharnum cannot be {mincharnum}")
        patterns, are_separators = ["(?s)."], False
    marks = ("\x02", "\x03") if mark else ()
    y = find_tokens(x, patterns, are_separators=are_separators, shortest=mincharnum, padding=pad_value, marks=marks)
    return y.reshape((*x.shape[:-1], 0)) if x.count == 0 else y
