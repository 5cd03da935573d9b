"""Keeps what a condition marks."""

from __future__ import annotations

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.types import BOOL, INDEX, INT64, STRING, Kind
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.strings import equal_strings
from tensorkiln.maths.working_types import widen, zero_of
from tensorkiln.primitives import Tensor, check_indices, constant, full, kernel, stack, take


def marked_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the true elements."""
    if (known := mask.array()) is not None:
        return constant(known.ravel().nonzero()[0], INT64)

    def collect(build: Builder, flags: Buffer, positions: Buffer, count: Buffer) -> None:
        found = build.variable(0)
        # Every position is written and only the marked ones are kept, which leaves no branch to mispredict.
        with build.each(mask.count) as at:
            positions[found.value] = at
            found.value += flags[at].convert(INDEX)
        count[0] = found.value

    positions, count = kernel(collect, [mask], [(INT64, [mask.count]), (INT64, [])])
    return positions.slice(0, 0, count.dim())


def coordinates_of(positions: Tensor, shape: dims.Shape) -> list[Tensor]:
    coordinates = []
    for size in reversed(shape[1:]):
        outer = positions / size
        coordinates.append(positions - outer * size)
        positions = outer
    return [positions, *reversed(coordinates)]


def non_zero(x: Tensor) -> Tensor:
    if x.dtype.kind is Kind.COMPLEX:
        raise UnsupportedError("unsupported-type", "complex numbers cannot be compared")
    if x.dtype is not BOOL:
        x = ~(equal_strings(x, zero_of(STRING)) if x.dtype is STRING else widen(x).equal(0))
    positions = marked_positions(x)
    return stack(coordinates_of(positions, x.shape), 0) if x.rank else full((0, positions.count), 0, INT64)


def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """As in NumPy, a condition longer than the axis must be false beyond it."""
    check_rank(condition, 1, "the condition")
    x, axis = (x.reshape([x.count]), 0) if axis is None else (x, x.axis(axis))
    positions = marked_positions(condition)
    if dims.at_most(condition.count, x.shape[axis]) != 1:
        positions = check_indices(positions, x.shape[axis], "the true condition at")
    return take(x, positions, axis)
