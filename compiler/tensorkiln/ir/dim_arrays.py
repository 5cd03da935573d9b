"""Evaluates an index expression on whole NumPy arrays of indices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from tensorkiln.ir.dims import Atom, Dim, terms_of

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "floordiv": lambda dividend, divisor: dividend // np.maximum(divisor, 1),
    "mod": lambda dividend, divisor: dividend % np.maximum(divisor, 1),
    "min": np.minimum,
    "max": np.maximum,
    "less": lambda left, right: np.less(left, right).astype(np.int64),
    "equal": lambda left, right: np.equal(left, right).astype(np.int64),
    "choose": np.where,
    "broadcast": lambda *sizes: reduce(lambda size, other: np.where(size == 1, other, size), sizes),
}


def evaluate_dim(dim: Dim, values: Mapping[str, Any]) -> Any:
    def of_atom(atom: Atom) -> Any:
        if atom.kind == "symbol":
            return values[atom]
        return _FUNCTIONS[atom.kind](*(evaluate_dim(argument, values) for argument in atom.arguments))

    terms = terms_of(dim).items()
    return sum(reduce(lambda total, atom: total * of_atom(atom), monomial, scale) for monomial, scale in terms)
