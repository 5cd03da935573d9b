"""Any number of tensors, of any shapes, held in three."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import F64, INT64, DeclaredTensorType, DType
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.primitives import Tensor, as_size, concat, constant, kernel, require

# The columns of `Pack.places`.
DATA_START, SIZES_START, RANK = range(3)


def declare(x: Tensor) -> DeclaredTensorType:
    """What holds of a tensor outside the region that binds its symbols."""
    return DeclaredTensorType(x.dtype, tuple(size if isinstance(size, int) else None for size in x.shape))


def common_type(one: DeclaredTensorType | None, other: DeclaredTensorType | None) -> DeclaredTensorType | None:
    """What holds of both. None stands for no tensor at all."""
    if one is None or other is None:
        return one or other
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return DeclaredTensorType(one.dtype, None)
    sizes = zip(one.shape, other.shape, strict=True)
    return DeclaredTensorType(one.dtype, tuple(left if left == right else None for left, right in sizes))


def flat(x: Tensor) -> Tensor:
    return x.reshape([x.count])


@dataclass(frozen=True, eq=False)
class Pack:
    """The tensors' elements end to end, their sizes end to end, and a row of `places` for each.

    All three grow along axis 0, which a loop does in place. `element` is what the tensors are expected to have in
    common, and is checked whenever one is taken out.
    """

    data: Tensor
    sizes: Tensor
    places: Tensor
    element: DeclaredTensorType | None

    @staticmethod
    def of(tensors: Sequence[Tensor], dtype: DType) -> Pack:
        if not tensors:
            return Pack(constant([], dtype), constant([], INT64), constant(np.empty((0, 3)), INT64), None)
        counts, ranks = [x.count for x in tensors], [x.rank for x in tensors]
        rows = zip(accumulate(counts, initial=0), accumulate(ranks, initial=0), ranks, strict=False)
        return Pack(
            concat([flat(x) for x in tensors], 0),
            constant([size for x in tensors for size in x.shape], INT64),
            constant([entry for row in rows for entry in row], INT64).reshape([len(tensors), 3]),
            reduce(common_type, map(declare, tensors), None),
        )

    @staticmethod
    def indexed(data: Tensor, ranks: Tensor, sizes: Tensor, element: DeclaredTensorType, what: str) -> Pack:
        """From the form that crosses the C ABI, which is checked."""
        fault = f"the ranks, sizes and data of {what} do not agree"

        def body(build: Builder, given_ranks: Buffer, given_sizes: Buffer, places: Buffer) -> None:
            elements, axes = build.variable(0, INT64), build.variable(0, INT64)
            with build.each(ranks.count) as at:
                rank, count = given_ranks[at], build.variable(1.0, F64)
                build.require((rank >= 0) & (rank <= sizes.count - axes.value), fault, " at tensor ", at)
                for column, entry in enumerate((elements.value, axes.value, rank)):
                    places[at, column] = entry
                # A float cannot overflow into a count that looks right, and is exact for any that memory can hold.
                with build.each(axes.value + rank, start=axes.value) as axis:
                    size = given_sizes[axis]
                    build.require((size >= 0) & (size <= dims.MAX_SIZE), fault, " at tensor ", at)
                    count.value = count.value * size.convert(F64)
                build.require(count.value <= (data.count - elements.value).convert(F64), fault, " at tensor ", at)
                elements.value = elements.value + count.value.convert(INT64)
                axes.value = axes.value + rank
            build.require(elements.value.equal(data.count) & axes.value.equal(sizes.count), fault)

        (places,) = kernel(body, [ranks, sizes], [(INT64, (ranks.count, 3))])
        return Pack(data, sizes, places, element)

    @property
    def length(self) -> Dim:
        return self.places.shape[0]

    @property
    def ranks(self) -> Tensor:
        return self.places.pick(1, RANK)

    def at(self, position: Dim, expected: Sequence[int | str | None]) -> Tensor:
        """The tensor at a position that is in range, which is required to have the `expected` rank and numbers."""
        start, first_size, rank = self.places.pick(0, position).dims()
        require(dims.equal(rank, len(expected)), "a tensor of the sequence has rank ", rank, f", not {len(expected)}")
        found = self.sizes.slice(0, first_size, len(expected)).dims()
        shape = [want if isinstance(want, int) else as_size(size) for want, size in zip(expected, found, strict=True)]
        agree = dims.product(map(dims.equal, found, shape))
        require(agree, "a tensor of the sequence has shape ", found, ", not ", shape)
        return self.data.slice(0, start, dims.product(shape)).reshape(shape)

    def then(self, other: Pack) -> Pack:
        places = concat([self.places, other.places + constant([*self._ends, 0], INT64)], 0)
        data, sizes = concat([self.data, other.data], 0), concat([self.sizes, other.sizes], 0)
        return Pack(data, sizes, places, common_type(self.element, other.element))

    def cut(self, position: Dim) -> tuple[Pack, Pack]:
        """The tensors before a position, which may be the end, and those from it on."""
        closed = concat([self.places, constant([*self._ends, 0], INT64).unsqueeze(0)], 0)
        starts = closed.pick(0, position).slice(0, 0, 2).dims()
        (data, more_data), (sizes, more_sizes), (places, more_places) = (
            (x.slice(0, 0, at), x.slice(0, at, x.shape[0] - at))
            for x, at in zip((self.data, self.sizes, self.places), (*starts, position), strict=True)
        )
        return (
            replace(self, data=data, sizes=sizes, places=places),
            replace(self, data=more_data, sizes=more_sizes, places=more_places - constant([*starts, 0], INT64)),
        )

    @property
    def _ends(self) -> Shape:
        return self.data.count, self.sizes.count
