"""Operators that read a tensor's shape, or change it and keep the elements in order."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64
from tensorkiln.maths import shapes
from tensorkiln.maths.checks import comes_from_data
from tensorkiln.operators.arguments import declared_shape, is_given, read_sizes
from tensorkiln.operators.branches import RanksDifferError, assumed
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor, constant, require

operator("Unsqueeze", widens=False)(shapes.insert_axes)


@operator("Identity", widens=False)
def identity(x: object) -> object:
    return x


@operator("Shape", widens=False)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@operator("Size", widens=False)
def size_of(x: Tensor) -> Tensor:
    return constant(x.count, INT64)


@operator("Reshape", since=5, widens=False)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0, node: Node) -> Tensor:
    """A size computed from dynamic sizes that turns out to be 0 means 0, even without `allowzero`. Beside a -1, where
    that would change the result, it is an error.
    """
    given = read_sizes(shape, node)
    sizes = list(given)
    for axis, size in enumerate(given[: 0 if allowzero else x.rank]):
        # Allowing for the copy would make every size of an exported transformer a case distinction.
        if isinstance(size, int) or comes_from_data(size) or not dims.never_negative(size):
            sizes[axis] = dims.choose(dims.equal(size, 0), x.shape[axis], size)
        elif -1 in given and size != x.shape[axis]:
            is_clear = dims.either(dims.less(0, size), dims.equal(x.shape[axis], 0))
            require(is_clear, "the shape ", given, " is ambiguous for an empty tensor of shape ", x.shape)
    return shapes.reshape(x, given, sizes)


@operator("Flatten", widens=False)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Expand", since=8, widens=False)
def expand(x: Tensor, shape: Tensor, *, node: Node) -> Tensor:
    return shapes.expand(x, read_sizes(shape, node))


@operator("Unsqueeze", since=13, widens=False)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return shapes.insert_axes(x, axes=axes.dims())


@operator("Squeeze", widens=False)
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[Dim] = (), fixed_rank: bool = False, node: Node) -> Tensor:
    return shapes.squeeze_axes(x, axes) if axes else shapes.squeeze_to_rank(x, _squeezed_rank(x, node, fixed_rank))


@operator("Squeeze", since=13, widens=False)
def squeeze(x: Tensor, axes: Tensor | None = None, *, fixed_rank: bool = False, node: Node) -> Tensor:
    """Without `axes`, what follows is compiled for each rank that dynamic sizes allow.

    With `tk.fixed_rank`, as in MLIR text, the declared type decides which axes go.
    """
    return squeeze_by_attribute(x, axes=axes.dims() if is_given(axes) else (), fixed_rank=fixed_rank, node=node)


def _squeezed_rank(x: Tensor, node: Node, is_fixed: bool) -> int:
    possible, declared = shapes.squeezed_ranks(x), declared_shape(node)
    left = x.rank - sum(dims.equal(size, 1) for size in x.shape)
    # The declared rank comes first, as the one to keep if there are too many.
    ranks = sorted(possible, key=lambda rank: declared is None or rank != len(declared))
    if not is_fixed:
        return next((rank for rank in ranks[:-1] if _leaves(left, rank)), ranks[-1])
    if declared is None or len(declared) != possible[0]:
        message = f" does not leave the rank {ranks[0]} that the model was compiled for: give Squeeze its axes"
        require(dims.equal(left, ranks[0]), "squeezing ", x.shape, message)
    return ranks[0]


def _leaves(left: Dim, rank: int) -> bool:
    if (truth := assumed(holds := dims.equal(left, rank))) is None:
        raise RanksDifferError(holds)
    return truth
