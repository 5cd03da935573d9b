"""Operators that rearrange elements by a rule that does not depend on them."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.maths import movement
from tensorkiln.maths.checks import check_choice, vector_of
from tensorkiln.operators.arguments import is_given
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, require

operator("Slice", widens=False)(movement.slice_axes)


@operator("Transpose", widens=False)
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.transpose(perm or range(x.rank)[::-1])


@operator("Concat", widens=False)
def concatenate(*parts: Tensor, axis: int = 1) -> Tensor:
    """As in ONNX Runtime, an empty cache need not have the batch size of what is joined to it."""
    return movement.join(parts, axis)


@operator("Split", widens=False)
def split_by_attribute(x: Tensor, *, axis: int, split: Sequence[Dim] = (), node: Node) -> list[Tensor]:
    total, count = x.shape[x.axis(axis)], len(node.wanted)
    if not split:
        require(dims.equal(total % count, 0), "an axis of size ", total, f" does not make {count} equal parts")
    sizes = split or [total // count] * count
    require(int(len(sizes) == count), "split is ", sizes, f", but there are {count} outputs")
    return movement.cut_into(x, axis, sizes)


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
    return movement.cut_into(x, axis, [*[part] * (count - 1), total - part * (count - 1)])


@operator("Slice", since=10, widens=False)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    chosen, strides = (operand.dims() if is_given(operand) else () for operand in (axes, steps))
    span = movement.span_between(starts, ends)
    return movement.slice_axes(x, starts=starts.dims(), ends=ends.dims(), axes=chosen, steps=strides, span=span)


@operator("Tile", since=6, widens=False)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return movement.repeat_whole(x, vector_of(repeats, x.rank, "repeats").dims())


@operator("DepthToSpace", widens=False)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, ("DCR", "CRD"))
    return movement.depth_to_space(x, blocksize, depth_last=mode == "DCR")


@operator("SpaceToDepth", widens=False)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    check_choice("mode", mode, ("DCR", "CRD"))
    return movement.space_to_depth(x, blocksize, depth_last=mode == "DCR")
