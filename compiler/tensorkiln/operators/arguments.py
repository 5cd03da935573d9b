"""Checks and reads attributes, axes and shapes. One formula serves constants and run-time values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import TypeGuard

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.ir.types import STRING, DeclaredTensorType, DType
from tensorkiln.operators.registry import Node, Subgraph
from tensorkiln.primitives import Tensor, as_shape, constant, require


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InvalidError("bad-attribute", f"{name} is {value!r}, and must be one of: {', '.join(map(repr, choices))}")


def check_at_least(name: str, value: int, least: int) -> None:
    if value < least:
        raise InvalidError("bad-attribute", f"{name} must be at least {least}, not {value}")


def check_rank(x: Tensor, rank: int, what: str = "the input", *, or_more: bool = False) -> None:
    wanted = f"at least {rank}" if or_more else str(rank)
    fits = x.rank >= rank if or_more else x.rank == rank
    require(int(fits), f"{what} must have rank {wanted}, but has the shape ", x.shape)


def check_ranks(x: Tensor, what: str, *ranks: int) -> None:
    require(int(x.rank in ranks), f"{what} must have rank {' or '.join(map(str, ranks))}, but has the shape ", x.shape)


def require_between(values: Tensor, most: Dim, what: str) -> None:
    lowest, highest = values.min().dim(), values.max().dim()
    require(dims.at_most(0, lowest), what, lowest, " is negative", code="index-out-of-range")
    require(dims.at_most(highest, most), what, highest, " is more than ", most, code="index-out-of-range")


def check_results(body: Subgraph, name: str, count: int) -> None:
    if len(body.result_types) != count:
        raise InvalidError("wrong-count", f"its {name} has {len(body.result_types)} outputs, and must have {count}")


def is_given(operand: Tensor | None) -> TypeGuard[Tensor]:
    """Exporters write an empty tensor for an operand that they mean to leave out."""
    return operand is not None and operand.count != 0


def vector_of(operand: Tensor, length: int, what: str) -> Tensor:
    require(dims.equal(operand.count, length), f"{what} must have {length} elements, but has ", operand.count)
    return operand.reshape((length,))


def declared_shape(node: Node) -> tuple[int | str | None, ...] | None:
    declared = node.declared[0]
    return declared.shape if isinstance(declared, DeclaredTensorType) else None


def read_axes(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """Axes counted from the front, required to be in range and distinct."""
    for axis in axes:
        in_range = dims.at_most(-rank, axis) * dims.less(axis, rank)
        require(in_range, "axis ", axis, f" is out of range for a tensor of rank {rank}", code="axis-out-of-range")
    counted = [axis % rank for axis in axes]
    for one, other in combinations(counted, 2):
        require(1 - dims.equal(one, other), "the axes ", axes, " name one axis twice", code="axis-out-of-range")
    return counted


def look_up(key: Dim, keys: Sequence[Dim], values: Sequence[Dim], default: Dim = 0) -> Dim:
    for candidate, value in zip(keys, values, strict=True):
        default = dims.choose(dims.equal(key, candidate), value, default)
    return default


def by_axis(axes: Sequence[Dim], values: Sequence[Dim], defaults: Sequence[Dim]) -> list[Dim]:
    """A value for every axis, from values for some."""
    return [look_up(axis, axes, values, default) for axis, default in enumerate(defaults)]


def requested_shape(sizes: Sequence[Dim]) -> Shape:
    """A shape that may come from data, required to hold a number of elements that does not overflow."""
    shape = as_shape(sizes)
    if any(map(comes_from_data, sizes)):
        room: Dim = dims.MAX_SIZE
        for size in shape:
            require(dims.at_most(size, room), "no memory can hold the shape ", shape, code="tensor-too-large")
            room //= dims.maximum(size, 1)
    return shape


def comes_from_data(size: Dim) -> bool:
    return isinstance(size, Expr) and any(name.startswith(dims.SIGNED_PREFIX) for name in size.symbols)


def zero_of(dtype: DType) -> Tensor:
    return constant("" if dtype is STRING else 0, dtype)
