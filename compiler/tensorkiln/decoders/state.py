"""A session's memory. It grows by granules of positions, and in each the keys and values lie as a product's panels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.formats import Format
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import F32
from tensorkiln.kernels.planning_sizes import CACHE_LINE, lanes_of
from tensorkiln.packing.halves import halved
from tensorkiln.primitives import Tensor, full, replace_at, tk
from tensorkiln.primitives.definitions import axis_symbols
from tensorkiln.primitives.tensor import emit
from tensorkiln.targets.target import Target

# Attention takes a granule at a time. Its keys, its values and a tile's scores then stay in the second-level cache.
GRANULE = 256
# So that a cache takes the same room whatever the target.
_WIDEST_VECTOR = CACHE_LINE // F32.size


@dataclass(frozen=True)
class Cache:
    """The model sees it with a `shape`, whose first axis is the batch and whose `axis` counts positions.

    The last of its other axes is the depth, and the rest are heads. In each granule of each sequence it starts at
    `offset`. The panels of keys have positions for columns, and those of values the depth.
    """

    shape: Shape
    axis: int
    offset: Dim
    holds_keys: bool
    format: Format
    target: Target

    @property
    def heads(self) -> Shape:
        """With the batch first."""
        return self.split(self.shape)[0]

    @property
    def depth(self) -> int:
        return dims.bounds(self.split(self.shape)[2])[0]

    @property
    def _room(self) -> int:
        return -(-self.depth // _WIDEST_VECTOR) * _WIDEST_VECTOR

    @property
    def size(self) -> Dim:
        """Its elements in one granule of one sequence."""
        return dims.product(self.heads[1:]) * GRANULE * self._room

    @property
    def width(self) -> int:
        lanes, columns = lanes_of(F32, self.target), GRANULE if self.holds_keys else self._room
        most = self.target.vector_registers // 5
        most = CACHE_LINE // self.target.vector_bytes if self.target.shares_panels else most
        return next(lanes * vectors for vectors in range(most, 0, -1) if columns % (lanes * vectors) == 0)

    def split(self, index: Sequence[Dim]) -> tuple[Shape, Dim, Dim]:
        """The head, the position and the depth."""
        *head, depth = (at for axis, at in enumerate(index) if axis != self.axis)
        return tuple(head), index[self.axis], depth

    def _in_panel(self, head: Shape, granule: Dim, panel: Dim, step: Dim, lane: Dim, member: Dim) -> Shape:
        group, steps = self.format.group, self._room if self.holds_keys else GRANULE
        start = self.offset + dims.flatten_index(head[1:], self.heads[1:]) * GRANULE * self._room
        return granule, head[0], start + panel * steps * self.width + (step * self.width + lane) * group + member

    def _place(self, index: Shape, first: Dim = 0) -> Shape:
        head, position, depth = self.split(index)
        position += first
        column, row = (position % GRANULE, depth) if self.holds_keys else (depth, position % GRANULE)
        group, width = self.format.group, self.width
        return self._in_panel(head, position // GRANULE, column // width, row // group, column % width, row % group)

    def read(self, state: Tensor, length: Dim) -> Tensor:
        return state.at(replace_at(self.shape, self.axis, length), self._place)

    def write(self, state: Tensor, new: Tensor, first: Dim) -> Tensor:
        """The state, with `new` from the position `first` on."""
        held = new.cast(F32) if self.format.group == 1 else halved(new.cast(F32))
        state = emit(tk.Remember, [state, held], map=self._place(axis_symbols(held.shape), first))
        if self.holds_keys or self.format.group == 1:
            return state
        # A last value shares its step with the place after it, where a NaN may be left from before a rewind.
        end = first + new.shape[self.axis]
        zeros = full(replace_at(new.shape, self.axis, end % self.format.group), 0, F32).cast(state.dtype)
        return emit(tk.Remember, [state, zeros], map=self._place(axis_symbols(zeros.shape), end))

    def panels(self, state: Tensor, head: Shape, granule: Dim, count: Dim) -> Tensor:
        """Of a granule's first `count` positions."""
        group = self.format.group
        columns, rows = (count, self.depth) if self.holds_keys else (self.depth, count)
        shape = (dims.ceildiv(columns, self.width), dims.ceildiv(rows, group), self.width, *[group] * (group > 1))
        return state.at(shape, lambda at: self._in_panel(head, granule, at[0], at[1], at[2], sum(at[3:])))
