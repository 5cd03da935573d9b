"""The few sizes by which kernels are planned."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import DType
from tensorkiln.targets.target import Target

CACHE_LINE = 64
_TYPICAL_SYMBOL = 64


def lanes_of(dtype: DType, target: Target) -> int:
    return max(target.vector_bytes // dtype.size, 1)


def typical(size: Dim, symbol: int = _TYPICAL_SYMBOL) -> int:
    """A number to plan with, for a size that may not be known."""
    guessed = dims.substitute(size, dict.fromkeys(dims.symbols_of(size), symbol))
    assert isinstance(guessed, int)
    return guessed
