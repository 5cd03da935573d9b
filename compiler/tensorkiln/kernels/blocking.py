"""How a product is cut up: into panels and blocks of rows for the threads, slabs for the cache, and register tiles."""

from __future__ import annotations

from tensorkiln.formats import format_named
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT16
from tensorkiln.kernels import expansion, register_shapes, sparsity, step_pairs
from tensorkiln.kernels.formulas import Formulas, Load
from tensorkiln.kernels.kernel import Runs
from tensorkiln.kernels.planning_sizes import lanes_of, typical
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.targets.target import Target

# Bounds the stack memory for a block's sums.
MAX_BLOCK_ROWS = 256
# And that for a slab of widened weights.
_MAX_WIDENED_BYTES = 32 << 10
# Weights that come from memory serve at least this many tiles, or waiting for them would take longer than using them.
_MIN_BLOCK_TILES = 12
# Enough tasks for the threads to share evenly.
_MIN_TASKS = 16
# Each slab's list of steps ends in a branch that cannot be predicted.
_MIN_LISTED_SLAB = 128
# Among more tiles than this, a list for the short one at the end is not worth its code.
_FEW_TILES = 20


def _with_flat_depth(shape: Shape) -> Shape:
    panel, step, column = axis_symbols((shape[0], dims.product(shape[1:-1]), shape[-1]))
    return panel, *dims.unflatten_index(step, shape[1:-1]), column


class Blocking:
    """Of `panels` and `narrow` one is set: where a batch's panels start, or the formula for each of their elements."""

    def __init__(self, formulas: Formulas, target: Target) -> None:
        product, shape = formulas.leader(tk.Contract), formulas.domain.shape
        a, panels, format = product.rows, product.weights, format_named(product.format, formulas.anchor.dtype)
        assert format is not None
        self.target, self.format, self.dtype = target, format, format.sums
        # A step's group lies along a last axis of its own.
        grouped, batch_rank = int(format.group > 1), product.batch_rank
        a_shape, panels_shape = (
            views.shape_of(x)[: tensor_type(x).rank - grouped * (tensor_type(x).dtype is not lane)]
            for x, lane in ((a, format.row_lane), (panels, format.weight_lane))
        )
        self.panel_count, self.width = panels_shape[batch_rank], dims.bounds(panels_shape[-1])[0]
        self.column_axis, self.columns = len(shape) - 1, shape[-1]
        self.lanes = lanes_of(self.dtype, target)

        # The axes of `a` are the result's, but for the depth in place of the columns.
        self.a = formulas.in_memory(a, (*axis_symbols(a_shape), *[0] * (tensor_type(a).rank - len(a_shape))))
        origin = (*formulas.domain.index[:batch_rank], *[0] * (tensor_type(panels).rank - batch_rank))
        first = formulas.read(panels, origin)
        self.panels = first if isinstance(first, Load) else None
        self.narrow = None if self.panels else formulas.read(panels, _with_flat_depth(panels_shape))
        self.panel_stride: Dim = 0
        if self.panels and tensor_type(panels).count != 0:
            whole = views.shape_of(panels)
            panel, *inner = axis_symbols(whole)[batch_rank:]
            place = formulas.in_memory(panels, (*[0] * batch_rank, panel, *inner)).position
            offset = place - dims.flatten_index(inner, whole[batch_rank + 1 :])
            stride = dims.stride_along(offset, axis_name(batch_rank))
            assert stride is not None and dims.symbols_of(offset).isdisjoint(dims.symbols_of(*inner)), (
                "a panel must be dense"
            )
            self.panel_stride = stride * self.panels.dtype.size // format.weight_lane.size
        expressions, row_axes = [self.a.position, *formulas.expressions], range(batch_rank, self.column_axis)
        self.batch = Runs(shape, range(batch_rank), [*first.expressions, *expressions])
        self.rows = Runs(shape, row_axes, expressions)
        self.depth = Runs(a_shape, range(self.column_axis, len(a_shape)), [self.a.position])

        # Rows that the epilogue must tell apart may still be evenly spaced where they are read.
        self.rows_read = Runs(shape, row_axes, [self.a.position])
        runs = self.rows_read.runs
        strides = [dims.stride_along(self.a.position, axis_name(run[-1])) for run in runs]
        is_scattered = len(runs) > 1 or not all(isinstance(stride, int) for stride in strides)
        limit = register_shapes.MAX_SCATTERED_ROWS if is_scattered else register_shapes.MAX_ROWS
        tiling = register_shapes.Tiling(self.rows.count, format, target, limit)
        # A tile may take several packed panels side by side, as if they were one.
        self.packed_width, self.packed_count = self.width, self.panel_count
        if target.shares_panels:
            self.width = tiling.width(self.columns, self.packed_width)
            self.panel_count = dims.ceildiv(self.columns, self.width)
        self.joined, self.panel_size = -(-self.width // self.packed_width), self.depth.count * self.width
        self.height = tiling.height(self.width // self.lanes)
        self.is_one_tile = dims.at_most(self.rows.count, self.height) == 1
        self.streams_weights = not self._stays_cached(self.batch.count * self.panel_count * self.panel_size)
        # As a granule of a session's cache is.
        self.is_part_of_stream = bool(self.panels and not self._stays_cached(tensor_type(self.panels.tensor).count))
        self.slab = self._choose_slab(product.skips_zeros)
        self.slab_count = 1 if self.slab is None else self.depth.count // self.slab
        self.block_tiles, self.most_block_tiles = self._choose_block_tiles()
        self.stretch = self._choose_stretch() if product.skips_zeros else None
        self.pairs_up_to = product.pairs_up_to
        self.paired_stretch = self._choose_paired_stretch() if self.pairs_up_to else None

    def _stays_cached(self, elements: Dim) -> bool:
        return typical(elements) * self.dtype.size <= self.target.l2_bytes // 4

    def _choose_slab(self, skips_zeros: bool) -> int | None:
        """How many steps of the innermost depth axis to take at a time, or None for the whole depth."""
        extent, step_bytes = (self.depth.extents or [1])[-1], self.width * self.dtype.size
        if self.narrow is not None:
            # Sums leave the registers after each slab. Few rows gain more from one that stays in the nearest cache.
            is_few, unit = dims.at_most(self.rows.count, self.height), expansion.SLAB_STEPS
            room = 0 if is_few == 1 else _MAX_WIDENED_BYTES // (1 if is_few == 0 else 4)
            sizes = range(unit, max(room // step_bytes, unit) + 1, unit)
            return max(steps for steps in sizes if extent % steps == 0)
        if not isinstance(extent, int) or self.is_one_tile:
            return None
        if skips_zeros and typical(self.depth.count) * step_bytes > self.target.l1_bytes:
            # The processor cannot foresee listed steps, so their weights must stay in the nearest cache.
            most = max(self.target.l1_bytes // 2 // step_bytes, _MIN_LISTED_SLAB)
        elif self._stays_cached(2 * self.panel_size):
            return None
        else:
            most = self.target.l2_bytes // 16 // step_bytes
        # Zeros are found a vector at a time.
        unit = self.lanes if skips_zeros and extent % self.lanes == 0 else 1
        sizes = range(min(most, extent) // unit * unit, most // 4, -unit)
        return next((steps for steps in sizes if extent % steps == 0), None)

    def _choose_block_tiles(self) -> tuple[Dim, int]:
        """Small weights stay cached while a few rows go by. Large ones go by once for as many rows as stay cached.

        Gives the tiles in a block, and a bound for that.
        """
        # The windows of a convolution overlap, so its rows take less memory than their depth.
        shared = typical(tensor_type(self.a.tensor).bytes) // max(typical(self.batch.count * self.rows.count), 1)
        row_bytes = max(min(shared, typical(self.depth.count) * self.dtype.size), 1)
        if self._stays_cached(self.panel_count * self.panel_size):
            room, least = self.target.l1_bytes // 2, 1
            wanted = dims.ceildiv(_MIN_TASKS, dims.maximum(self.batch.count * self.panel_count, 1))
        else:
            room, least, wanted = self.target.l2_bytes // 2, _MIN_BLOCK_TILES, 1
        most = max(min(room // row_bytes, MAX_BLOCK_ROWS) // self.height, least)
        tile_count = dims.ceildiv(self.rows.count, self.height)
        blocks = dims.maximum(dims.maximum(dims.ceildiv(tile_count, most), wanted), 1)
        count = dims.maximum(dims.ceildiv(tile_count, blocks), 1)
        return count, min(dims.bounds(count)[1], most)

    def _choose_stretch(self) -> int | None:
        """For skipping zeros. They are found a vector at a time, so the innermost depth must be contiguous."""
        if self.rows.count == 0 or not self.depth.runs or self.listed_steps > sparsity.MAX_LISTED_STEPS:
            return None
        stretch = self.slab or self.depth.extents[-1]
        is_contiguous = dims.stride_along(self.a.position, axis_name(self.depth.runs[-1][-1])) == 1
        if not is_contiguous or not isinstance(stretch, int) or stretch % self.lanes:
            return None
        return stretch if sparsity.SHORTEST_STRETCH <= stretch <= INT16.highest else None

    def _choose_paired_stretch(self) -> int | None:
        stretch, steps = self.slab or (self.depth.extents or [1])[-1], self.slab or self.depth.count
        most_rows = min(self.most_block_tiles * self.height, dims.bounds(self.rows.count)[1])
        if not (isinstance(stretch, int) and isinstance(steps, int) and self.format.has_short_sums(self.target)):
            return None
        suits = most_rows >= step_pairs.LEAST_ROWS and 0 < steps <= step_pairs.MAX_STEPS and stretch % 2 == 0
        return stretch if suits else None

    @property
    def listed_steps(self) -> int:
        """The most steps that the tiles of one block can take."""
        return self.most_block_tiles * dims.bounds(self.depth.count)[1]

    @property
    def lists_short_tile(self) -> bool:
        count, height = self.rows.count, self.height
        return isinstance(count, int) and height < count < _FEW_TILES * height and count % height > 0

    def tile_heights(self) -> list[int]:
        """The full tile, and then what takes up the rows left over."""
        count = self.rows.count
        if isinstance(count, int):
            return [rows for rows in (self.height * (count >= self.height), count % self.height) if rows]
        # The queries of one token that share a head of keys read it once.
        unit = next(rows for rows in range(self.height, 0, -1) if count % rows == 0)
        middle = unit if unit > 1 else min(max(self.height // 3, 2), self.height)
        return list(dict.fromkeys([self.height, middle, unit if self.height % unit == 0 else 1]))

    def may_be_alone(self, height: int) -> bool:
        """Whether a tile of so many rows can be the only one of its block."""
        return self.is_one_tile or (height < self.height and dims.at_most(self.rows.count, self.height) != 0)

    def packed(self, panel: Dim) -> list[Dim]:
        """The packed panels that a tile joins. Past the last, that one stands again."""
        parts = [panel * self.joined + part for part in range(self.joined)]
        if self.packed_count % self.joined == 0:
            return parts
        return [parts[0], *(dims.minimum(part, self.packed_count - 1) for part in parts[1:])]

    def valid_columns(self, panel: Dim) -> Dim:
        if self.columns % self.width == 0:
            return self.width
        return dims.minimum(self.columns - panel * self.width, self.width)
