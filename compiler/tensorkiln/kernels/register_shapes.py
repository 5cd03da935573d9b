"""Chooses the register tile of a product, from the target's vectors and the product's shape."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.formats import Format
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.planning_sizes import lanes_of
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

    def width(self, columns: Dim, dividing: int = 0) -> int:
        """How many columns to pack together: a whole number of vectors, with little padding.

        With `dividing`, how many to take at a time of a panel that is so wide.
        """
        lanes = lanes_of(self.format.sums, self.target)

        def cycles(vectors: int) -> float:
            width = vectors * lanes
            panels = -(-columns // width) if isinstance(columns, int) else _TYPICAL_SIZE / width + 1
            return panels * self._panel_cycles(self.height(vectors), vectors)

        def fits(width: int) -> bool:
            """Of a panel that is the only one, the padding may be left over."""
            return dividing % width == 0 or dims.at_most(dims.ceildiv(columns, width) * width, dividing) == 1

        counts = range(1, min(_MAX_VECTORS, self.target.vector_registers // (3 * self.format.rows_at_once)) + 1)
        return lanes * min((count for count in counts if fits(count * lanes)), key=cycles)

    def _panel_cycles(self, rows: int, vectors: int) -> float:
        full, rest = divmod(self.row_count if isinstance(self.row_count, int) else _TYPICAL_SIZE, rows)
        rest += -rest % self.format.rows_at_once
        return full * _cycles(rows, vectors, self.target) + (_cycles(rest, vectors, self.target) if rest else 0)
