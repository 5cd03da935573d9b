"""Chooses the register tile of a product, from the target's vectors and the product's shape."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import DType
from tensorkiln.targets.target import Target

# Two multiply-adds and two loads start each cycle, and a multiply-add takes four.
_PORTS, _LATENCY = 2, 4
# What a core really draws from its second-level cache, where the weights are.
_BYTES_PER_CYCLE = 28
# A size that is not known is taken to be one that no tile divides.
_TYPICAL_SIZE = 251
_TYPICAL_SYMBOL = 64
_MAX_VECTORS = 8
# Beyond this, rows that are not a known distance apart need more address registers than x86 has.
MAX_SCATTERED_ROWS = 8
MAX_ROWS = 14
CACHE_LINE = 64


def lanes_of(dtype: DType, target: Target) -> int:
    return max(target.vector_bytes // dtype.size, 1)


def typical(size: Dim, symbol: int = _TYPICAL_SYMBOL) -> int:
    """A number to plan with, for a size that may not be known."""
    guessed = dims.substitute(size, dict.fromkeys(dims.symbols_of(size), symbol))
    assert isinstance(guessed, int)
    return guessed


def _cycles(rows: int, vectors: int, target: Target) -> float:
    """For one step along the depth."""
    streaming = vectors * target.vector_bytes / _BYTES_PER_CYCLE
    # The front end issues the loads as well as the arithmetic, which slightly favours the squarer tile.
    return max(rows * vectors / _PORTS, (rows + vectors) / _PORTS, _LATENCY, streaming) + (rows + vectors) / 16


def _panel_cycles(row_count: Dim, rows: int, vectors: int, target: Target) -> float:
    full, rest = divmod(row_count if isinstance(row_count, int) else _TYPICAL_SIZE, rows)
    return full * _cycles(rows, vectors, target) + (_cycles(rest, vectors, target) if rest else 0)


def tile_rows(
    row_count: Dim, vectors: int, target: Target, limit: int = MAX_ROWS, temporaries: int | None = None
) -> int:
    """The accumulators share the registers with a row of weights, a broadcast, and without FMA a product."""
    spare = target.vector_registers - vectors - 1 - (int(not target.has_fma) if temporaries is None else temporaries)
    candidates = range(max(min(spare // vectors, limit), 1), 0, -1)
    return min(candidates, key=lambda rows: _panel_cycles(row_count, rows, vectors, target))


def panel_width(
    row_count: Dim, columns: Dim, dtype: DType, target: Target, limit: int = MAX_ROWS, temporaries: int | None = None
) -> int:
    """How many columns to pack together: a whole number of vectors, with little padding."""
    lanes = lanes_of(dtype, target)

    def cycles(vectors: int) -> float:
        panels = -(-columns // (vectors * lanes)) if isinstance(columns, int) else _TYPICAL_SIZE / (vectors * lanes) + 1
        return panels * _panel_cycles(
            row_count, tile_rows(row_count, vectors, target, limit, temporaries), vectors, target
        )

    return lanes * min(range(1, min(_MAX_VECTORS, target.vector_registers // 3) + 1), key=cycles)
