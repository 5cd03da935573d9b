"""Reads the tables that these operators keep in their attributes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.types import DType, dtype_of
from tensorkiln.maths.checks import check_ranks
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, constant

ml_operator = partial(operator, domain="ai.onnx.ml")

_LIST_TYPES: Mapping[type, Any] = {int: np.int64, float: np.float32, str: object}


def as_array(attribute: Elements | tuple[Any, ...] | None) -> Array:
    """A list or a tensor as a flat array, which is empty if the attribute is absent."""
    if isinstance(attribute, Elements):
        return attribute.read().ravel()
    return np.array(attribute, _LIST_TYPES[type(attribute[0])]) if attribute else np.empty(0, np.int64)


def one_of(**alternatives: Elements | tuple[Any, ...] | None) -> Array:
    given = [attribute for attribute in alternatives.values() if attribute]
    if len(given) != 1:
        raise InvalidError("bad-attribute", f"exactly one of these must be given: {', '.join(alternatives)}")
    return as_array(given[0])


def check_length(name: str, values: Array, *allowed: int) -> Array:
    if len(values) not in allowed:
        wanted = " or ".join(map(str, sorted(set(allowed))))
        raise InvalidError("bad-attribute", f"'{name}' has {len(values)} entries, and must have {wanted}")
    return values


def check_range(name: str, values: Array, count: int) -> Array:
    outside = values[(values < 0) | (values >= count)]
    if outside.size:
        raise InvalidError("bad-attribute", f"'{name}' holds {outside[0]}, and must be from 0 to {count - 1}")
    return values


def table(values: Array, dtype: DType | None = None) -> Tensor:
    return constant(values, dtype or dtype_of(values.dtype))


def as_rows(x: Tensor) -> Tensor:
    """A batch of feature vectors, from one of them or a batch."""
    check_ranks(x, "the input", 1, 2)
    return x if x.rank == 2 else x.unsqueeze(0)
