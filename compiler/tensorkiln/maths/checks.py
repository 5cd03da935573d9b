"""Checks of options, ranks and sizes. One formula serves constants and run-time values."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.primitives import Tensor, as_shape, require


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


def vector_of(operand: Tensor, length: int, what: str) -> Tensor:
    require(dims.equal(operand.count, length), f"{what} must have {length} elements, but has ", operand.count)
    return operand.reshape((length,))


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
