"""Runs a chain of kernels a tile at a time, where what passes between them is too large for the cache.

Attention becomes, for each head and block of queries: scores, softmax, and the product with the values. An inverted
bottleneck becomes, for each strip of rows: expansion, depthwise convolution, and projection. A convolution and
its pool go by strips too. What passes between exists only a tile at a time, in each thread's scratch memory.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from tensorkiln.analysis.dataflow import POOLED_RANK, Dataflow
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.packing.products import stored
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.slicing import in_tiles, is_sliceable
from tensorkiln.rewriting.walk import rewrite

# Fewer rows than this do not pay for reading the other operand.
_MIN_ROWS = 24
# Enough strips of an image for several threads, though each computes again the rows that it shares.
_MIN_STRIPS = 7
_MAX_RECOMPUTED = 0.3


def tile(module: Operation, context: TargetContext) -> Operation:
    body, cache = entry_function(module).body, context.target.l2_bytes
    chains = _Chains(body, cache)

    def rule(operation: Operation, operands: list[Tensor]) -> Tensor | None:
        if isinstance(operation, tk.Copy) and _is_tiled(operands[0]):
            return stored(operands[0])
        region = chains.ending_at.get(operation)
        return None if region is None else _tile(operation, region, chains.wanted_order(operation), cache)

    return rewrite(module, tk.Primitive, rule)


def _is_tiled(x: Tensor) -> bool:
    """Tiles are written in the order that their user wants, which may have been about to copy them for that."""
    producer = views.beneath(x.value)[0].producer
    return isinstance(producer, tk.Tiles)


class _Chains:
    """Finds the regions worth tiling, each by the operation that it ends in."""

    def __init__(self, body: Block, cache: int) -> None:
        self._cache = cache
        self._flow = Dataflow(body)
        self.ending_at: dict[Operation, list[Operation]] = {}
        taken = {inner for each in self._flow.operations if isinstance(each, tk.Tiles) for inner in each.walk()}
        for operation in reversed(self._flow.operations):
            if isinstance(operation, (tk.Contract, tk.Conv)) and operation not in taken:
                epilogue = self._flow.epilogue(operation)
                region = self._feeding(operation, epilogue) + epilogue
                if region == epilogue and not _batch_rank(operation) and self._is_worth_including(operation):
                    region += self._flow.pool(epilogue[-1].result)
                if region != epilogue and taken.isdisjoint(region[region.index(operation) :]):
                    self.ending_at[region[-1]] = region
                    taken.update(region)

    def wanted_order(self, last: Operation) -> Sequence[int]:
        """The order of axes in which the result's only user wants it, so that it can be written that way."""
        users, rank = self._flow.users[last.result], tensor_type(last.result).rank
        order = views.memory_order(users[0].result) if len(users) == 1 and isinstance(users[0], tk.View) else None
        is_usable = order is not None and len(order) == rank and order[-1] == rank - 1
        return [order.index(axis) for axis in range(rank)] if order and is_usable else range(rank)

    def _feeding(self, heavy: Operation, epilogue: list[Operation]) -> list[Operation]:
        """What leads from earlier large products to the rows of `heavy`, and is needed for nothing else."""
        region, has_halo = set(epilogue), isinstance(heavy, tk.Conv)
        # Attention's epilogue divides by a sum of what it multiplies.
        beside = [x for operation in epilogue[1:] for x in operation.operands] if _batch_rank(heavy) else []
        pending = sorted(-self._flow.position[x.producer] for x in (*heavy.operands[:1], *beside) if x.producer)
        while pending:
            operation = self._flow.operations[-heapq.heappop(pending)]
            is_private = is_sliceable(operation) and region.issuperset(self._flow.users[operation.result])
            if operation in region or not is_private or not self._flow.share_a_block(operation, heavy):
                continue
            if isinstance(operation, tk.Product) and not (
                _batch_rank(operation) == _batch_rank(heavy) and self._is_worth_including(operation)
            ):
                continue
            if isinstance(operation, tk.Reduce) and operation.axes != (tensor_type(operation.result).rank - 1,):
                continue
            region.add(operation)
            # Rows that neighbouring strips share are computed twice, so only one product may come before a window.
            if isinstance(operation, tk.Product) and has_halo:
                break
            has_halo |= isinstance(operation, tk.Conv)
            for operand in operation.operands[:1] if isinstance(operation, tk.Product) else operation.operands:
                if operand.producer is not None:
                    heapq.heappush(pending, -self._flow.position[operand.producer])
        kept: dict[Operation, None] = {}
        for operation in sorted(region - {*epilogue}, key=self._flow.position.__getitem__):
            if isinstance(operation, tk.Product) or any(operand.producer in kept for operand in operation.operands):
                kept[operation] = None
        return list(kept) if self._is_cheap_to_share([*kept, heavy]) else []

    def _is_worth_including(self, heavy: Operation) -> bool:
        """Its result is large, and what it multiplies by stays in the cache from one tile to the next."""
        weights = tensor_type(heavy.operands[1])
        per_batch = dims.product(weights.shape[_batch_rank(heavy) :]) * weights.dtype.size
        is_attention = _batch_rank(heavy) > 0 and not is_constant(heavy.operands[1])
        return typical(tensor_type(heavy.result).bytes) > self._cache // 2 and (
            is_attention or typical(per_batch) <= self._cache // 4
        )

    def _is_cheap_to_share(self, region: list[Operation]) -> bool:
        conv = next((operation for operation in region if isinstance(operation, tk.Conv)), None)
        if conv is None:
            return True
        rows = typical(views.shape_of(conv.result)[1]) // _MIN_STRIPS * conv.strides[0]
        shared = typical(views.shape_of(conv.operands[1])[0] - 1) * conv.dilations[0] + 1 - conv.strides[0]
        is_image = all(tensor_type(x.result).rank == 4 for x in region if isinstance(x, tk.Product))
        # An image of bytes costs less to pass through memory.
        return bool(is_image and shared * (F32.size if conv.format else 1) <= _MAX_RECOMPUTED * rows)


def _batch_rank(heavy: Operation) -> int:
    return heavy.batch_rank if isinstance(heavy, tk.Contract) else 0


def _choose_rows(region: list[Operation], axis: int, cache: int, *, is_image: bool) -> Dim:
    """As many rows along `axis` as keep a tile's tensors in the cache, shared out evenly.

    Strips of an image may fill it, since each kernel needs only two of the tensors, and shared rows are computed twice.
    """
    shape, heavy = (
        views.shape_of(region[-1].result),
        [operation for operation in region if isinstance(operation, tk.Product)],
    )
    row_bytes = sum(tensor_type(operation.result).bytes for operation in heavy) // dims.product(shape[: axis + 1])
    if any(isinstance(operation, tk.Conv) and operation.format for operation in heavy):
        # Their sums are stored as bytes.
        row_bytes //= F32.size
    most = dims.maximum(cache // (1 if is_image else 4) // dims.maximum(row_bytes, 1), 2 if is_image else _MIN_ROWS)
    count = dims.maximum(dims.ceildiv(shape[axis], most), _MIN_STRIPS if is_image else 1)
    rows = dims.maximum(dims.ceildiv(shape[axis], count), 0)
    if is_image and isinstance(rows, int) and isinstance(shape[axis], int):
        return next((fewer for fewer in range(rows, rows * 2 // 3, -1) if shape[axis] % fewer == 0), rows)
    return rows


def _tile(last: Operation, region: list[Operation], order: Sequence[int], cache: int) -> Tensor:
    type, heavy = tensor_type(last.result), next(x for x in reversed(region) if isinstance(x, tk.Product))
    is_pooled = type.rank == POOLED_RANK > tensor_type(heavy.result).rank
    axis = 1 if is_pooled or (type.rank == 4 and not _batch_rank(heavy)) else max(type.rank - 2, 0)
    rows = _choose_rows(region, axis, cache, is_image=is_pooled or any(isinstance(x, tk.Conv) for x in region))
    return in_tiles(region, (*(1,) * axis, rows), order)
