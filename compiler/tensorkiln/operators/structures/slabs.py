"""Cuts a tensor along an axis into a pack, and joins a pack along one, when the number of parts is not known."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64, DeclaredTensorType
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.operators.structures.packs import Pack, declare, flat
from tensorkiln.primitives import Tensor, arange, as_shape, constant, kernel, replace_at, require, where
from tensorkiln.primitives.functions import compact


def _rearrange(x: Tensor, lengths: Tensor, shape: Sequence[Dim], axis: int, *, joins: bool) -> Tensor:
    """Moves between a whole of `shape` and its parts laid end to end. Their lengths along `axis` add up to its."""
    outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    if outer == 1:
        return x.reshape(shape) if joins else flat(x)

    def body(build: Builder, source: Buffer, extents: Buffer, destination: Buffer) -> None:
        start = build.variable(0)
        with build.each(lengths.count) as part:
            run = build.index(extents[part]) * inner
            with build.each(run.equal(0).select(run, outer)) as row:
                in_whole, in_parts = row * (shape[axis] * inner) + start.value, start.value * outer + row * run
                to, origin = (in_whole, in_parts) if joins else (in_parts, in_whole)
                memory = [destination.offset(to).value, source.offset(origin).value]
                build.emit("tk.memcpy", [*memory, (run * x.dtype.size).value])
            start.value = start.value + run

    return kernel(body, [x, lengths], [(x.dtype, shape if joins else [x.count])])[0]


def split_into_pack(x: Tensor, lengths: Tensor, axis: int, *, keeps_axis: bool) -> Pack:
    count, whole = lengths.count, declare(x).shape or ()
    if keeps_axis:
        sizes = where(arange(x.rank).equal(axis), lengths.unsqueeze(1), constant(x.shape, INT64))
        same = compact(lengths).array()
        shape = replace_at(whole, axis, int(same.item()) if same is not None and same.size == 1 else None)
    else:
        sizes = constant(x.shape[:axis] + x.shape[axis + 1 :], INT64).broadcast_to([count, x.rank - 1])
        shape = whole[:axis] + whole[axis + 1 :]
    data, ranks = _rearrange(x, lengths, x.shape, axis, joins=False), constant(len(shape), INT64).broadcast_to([count])
    return Pack.indexed(data, ranks, flat(sizes), DeclaredTensorType(x.dtype, shape), "the parts")


def join_pack(pack: Pack, expected: Sequence[int | str | None], axis: int, *, is_new_axis: bool) -> Tensor:
    """`expected` is the shape of a part, as far as it is known. The pack is not empty."""
    rank, count = len(expected), pack.length
    require(pack.ranks.equal(rank).min().dim(), f"the tensors of the sequence must all have rank {rank}")
    sizes = pack.sizes.reshape([count, rank])
    first = [
        want if isinstance(want, int) else size for want, size in zip(expected, sizes.pick(0, 0).dims(), strict=True)
    ]
    agree = sizes.equal(constant(first, INT64)) | arange(rank).equal(-1 if is_new_axis else axis)
    off_axis = "" if is_new_axis else f", except along axis {axis}"
    require(agree.min().dim(), "the tensors of the sequence must all have the shape ", first, off_axis)
    if is_new_axis:
        return pack.data.reshape([count, *first]).move_axis(0, axis)
    lengths = sizes.pick(1, axis)
    return _rearrange(pack.data, lengths, as_shape(replace_at(first, axis, lengths.sum().dim())), axis, joins=True)
