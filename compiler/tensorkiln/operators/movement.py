"""Operators that rearrange elements by a rule that does not depend on them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.operators.arguments import (
    by_axis,
    check_at_least,
    check_choice,
    check_rank,
    is_given,
    look_up,
    read_axes,
    requested_shape,
    vector_of,
)
from tensorkiln.operators.generators import steps_between
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, as_size, concat, require


@operator("Transpose", widens=False)
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.transpose(perm or range(x.rank)[::-1])


@operator("Concat", widens=False)
def concatenate(*parts: Tensor, axis: int = 1) -> Tensor:
    return concat(parts, axis)


@operator("Split", widens=False)
def split_by_attribute(x: Tensor, *, axis: int, split: Sequence[Dim] = (), node: Node) -> list[Tensor]:
    total, count = x.shape[x.axis(axis)], len(node.wanted)
    if not split:
        require(dims.equal(total % count, 0), "an axis of size ", total, f" does not make {count} equal parts")
    sizes = [as_size(size, "the size of a part") for size in split or [total // count] * count]
    require(int(len(sizes) == count), "split is ", sizes, f", but there are {count} outputs")
    require(dims.equal(sum(sizes), total), "the parts ", sizes, " do not add up to the axis, of size ", total)
    return [x.slice(axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)]


@operator("Split", since=13, widens=False)
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int, num_outputs: int | None = None, node: Node
) -> list[Tensor]:
    count = len(node.wanted)
    if num_outputs is None:
        return split_by_attribute(
            x, axis=axis, split=vector_of(sizes, count, "split").dims() if is_given(sizes) else (), node=node
        )
    if is_given(sizes):
        raise InvalidError("bad-attribute", "split and num_outputs cannot both be given")
    if num_outputs != count:
        raise InvalidError("bad-attribute", f"num_outputs is {num_outputs}, but there are {count} outputs")
    total = x.shape[x.axis(axis)]
    part = dims.ceildiv(total, count)
    return split_by_attribute(x, axis=axis, split=[*[part] * (count - 1), total - part * (count - 1)], node=node)


@operator("Slice", widens=False)
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[Dim] = (), steps: Sequence[Dim] = ()
) -> Tensor:
    axes, steps = read_axes(axes or range(len(starts)), x.rank), steps or [1] * len(starts)
    lengths = [len(listed) for listed in (starts, ends, axes, steps)]
    require(int(len(set(lengths)) == 1), "starts, ends, axes and steps must have one length, but have ", lengths)
    sizes = [look_up(axis, range(x.rank), x.shape) for axis in axes]
    cuts = list(map(_cut, sizes, starts, ends, steps))
    firsts = by_axis(axes, [first for first, _, _ in cuts], [0] * x.rank)
    strides = by_axis(axes, [stride for _, stride, _ in cuts], [1] * x.rank)
    return x.at(
        by_axis(axes, [count for _, _, count in cuts], x.shape),
        lambda index: [first + at * stride for first, at, stride in zip(firsts, index, strides, strict=True)],
    )


def _cut(size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim, Dim]:
    """The first position, the stride and the count of a slice of one axis."""
    require(1 - dims.equal(step, 0), "a step is 0", code="bad-operand")
    step, backwards = dims.clamp(step, -dims.MAX_SIZE, dims.MAX_SIZE), dims.less(step, 0)
    start, end = (dims.choose(dims.less(at, 0), at + size, at) for at in (start, end))
    first = dims.clamp(start, 0, size - backwards)
    count = steps_between(first, dims.clamp(end, -backwards, size - backwards), step)
    # A start past the end leaves nothing to read, so it may stay the plain number that it is.
    is_plain = isinstance(start, int) and 0 <= start < dims.MAX_SIZE and backwards == 0
    return start if is_plain else first, 1 if count == 1 else step, count


@operator("Slice", since=10, widens=False)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    chosen, strides = (operand.dims() if is_given(operand) else () for operand in (axes, steps))
    return slice_by_attributes(x, starts=starts.dims(), ends=ends.dims(), axes=chosen, steps=strides)


@operator("Tile", since=6, widens=False)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = vector_of(repeats, x.rank, "repeats").dims()
    pairs = requested_shape(list(chain(*zip(counts, x.shape, strict=True))))
    tiles = x.at(pairs, lambda index: index[1::2])
    return tiles.reshape([count * size for count, size in zip(pairs[::2], x.shape, strict=True)])


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    check_rank(x, 4)
    check_at_least("blocksize", blocksize, 1)
    check_choice("mode", mode, ("DCR", "CRD"))


@operator("DepthToSpace", widens=False)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    require(dims.equal(channels % blocksize**2, 0), channels, f" channels do not make blocks of {blocksize**2}")
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, depth, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth", widens=False)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    is_whole = dims.equal(height % blocksize + width % blocksize, 0)
    require(is_whole, "an image of ", x.shape[2:], f" does not make blocks of {blocksize} by {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape((batch, channels * blocksize**2, rows, columns))
