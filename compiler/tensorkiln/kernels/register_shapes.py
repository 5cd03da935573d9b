"""Chooses the register tile of a product, from the target's vectors and the product's shape."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.formats import Format
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.planning_sizes import CACHE_LINE, lanes_of
from tensorkiln.targets.target import Target

# Two multiply-adds and two loads start each cycle, and a multiply-add takes four.
_PORTS, _LATENCY = 2, 4
# What a core really draws from its second-level cache, where the weights are.
_BYTES_PER_CYCLE = 28
# A size that is not known is taken to be one that no tile divides.
_TYPICAL_SIZE = 251
_MAX_VECTORS = 8
# Beyond this, rows that are not a known distance apart need more address registers than x86 has.
MAX_SCATTERED_ROWS = 8
MAX_ROWS = 14


def _cycles(rows: int, vectors: int, target: Target) -> float:
    """For one step along the depth."""
    streaming = vectors * target.vector_bytes / _BYTES_PER_CYCLE
    # The front end issues the loads as well as the arithmetic, which slightly favours the squarer tile.
    return max(rows * vectors / _PORTS, (rows + vectors) / _PORTS, _LATENCY, streaming) + (rows + vectors) / 16


def holds_rows(rows: int, vectors: int, format: Format) -> bool:
    """Of a step's operands, a tile holds the fewer in registers while the others go by."""
    return rows < vectors and not format.pairs


@dataclass(frozen=True)
class Tiling:
    """For a product of `row_count` rows, whose tiles may have `most_rows`."""

    row_count: Dim
    format: Format
    target: Target
    most_rows: int = MAX_ROWS

    def height(self, vectors: int) -> int:
        """The sums share the registers with the operands that are held, one that goes by, and what a step needs."""
        format, at_once = self.format, self.format.rows_at_once
        room = self.target.vector_registers - at_once - format.spare_registers(self.target)
        fitting = [
            rows
            for rows in range(self.most_rows // at_once * at_once, 0, -at_once)
            if rows * vectors + (rows if holds_rows(rows, vectors, format) else vectors * at_once) <= room
        ]
        return min(fitting, key=lambda rows: self._panel_cycles(rows, vectors), default=at_once)

    def panel_width(self, columns: Dim) -> int:
        """How many columns to pack together. Shared panels are a cache line wide, and a tile takes several."""
        return CACHE_LINE // self.format.sums.size if self.target.shares_panels else self.width(columns)

    def width(self, columns: Dim, unit: int = 1) -> int:
        """A whole number of vectors, with little padding. Unless it takes all the columns, a multiple of `unit`."""
        lanes = lanes_of(self.format.sums, self.target)

        def cycles(width: int) -> float:
            panels = -(-columns // width) if isinstance(columns, int) else _TYPICAL_SIZE / width + 1
            return panels * self._panel_cycles(self.height(width // lanes), width // lanes)

        most = min(_MAX_VECTORS, self.target.vector_registers // (3 * self.format.rows_at_once))
        widths = range(lanes, most * lanes + 1, lanes)
        return min((each for each in widths if each % unit == 0 or dims.at_most(columns, each) == 1), key=cycles)

    def _panel_cycles(self, rows: int, vectors: int) -> float:
        full, rest = divmod(self.row_count if isinstance(self.row_count, int) else _TYPICAL_SIZE, rows)
        rest += -rest % self.format.rows_at_once
        return full * _cycles(rows, vectors, self.target) + (_cycles(rest, vectors, self.target) if rest else 0)
