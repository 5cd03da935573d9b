"""Winograd's transforms: a small constant matrix along two axes, in registers, a vector of channels at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.kernels.direct_tiles import DirectTile
from tensorkiln.kernels.formulas import Formula, walk
from tensorkiln.kernels.kernel import Kernel, Lanes, Runs, Work, along
from tensorkiln.kernels.planning_sizes import lanes_of, typical
from tensorkiln.kernels.point import Point
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols

Row = Sequence[float]

_ELEMENTS_AHEAD = 64


def generate(kernel: Kernel) -> Work:
    formulas = kernel.formulas
    (source, *fallback), shape = formulas.first.operands, formulas.domain.shape
    matrix, direct = formulas.leader(tk.Transform).matrix, DirectTile(formulas) if fallback else None
    element = formulas.read(source, axis_symbols(views.shape_of(source)))
    expressions = [*formulas.expressions, *(expression for part in walk(element) for expression in part.expressions)]
    places = Runs(shape, range(2, len(shape)), [*expressions, *(direct.expressions if direct else ())])
    taps = range(len(matrix[0]))
    run, extent = places.pop()
    width = lanes_of(element.dtype, kernel.target)
    # The processor cannot follow as many streams of stores as there are points.
    room = kernel.target.l2_bytes // 2
    large = (x.place for x in formulas.stores if typical(x.count * x.place.dtype.size) > room)
    scattered = list(large) if len(matrix) == len(taps) else []

    with kernel.tasks(places.count) as task:

        def at(start: Dim, lanes: Lanes) -> dict[str, Dim]:
            return places.at(task) | along(run, start + lanes.symbol)

        def point(start: Dim, lanes: Lanes, row: Dim, column: Dim, value: Register | None = None) -> Point:
            given: dict[Formula, Register] = {} if value is None else {formulas.anchor: value}
            return Point(kernel, at(start, lanes) | {axis_name(0): row, axis_name(1): column}, lanes, given)

        def transformed(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
            pixel = partial(point, start, lanes)
            columns = [_apply(matrix, [pixel(row, column).value(element) for row in taps]) for column in taps]
            for row in range(len(matrix)):
                for column, value in enumerate(_apply(matrix, [values[row] for values in columns])):
                    target = pixel(row, column, value)
                    target.store_all()
                    for place in scattered:
                        target.prefetch(place, _ELEMENTS_AHEAD)
            return carried

        def convolved(start: Dim, lanes: Lanes, carried: list[Register]) -> list[Register]:
            assert direct is not None
            direct.write(kernel, at(start, lanes), lanes, lambda *sums: point(start, lanes, *sums).store_all())
            return carried

        kernel.build.branch(
            0 if direct is None else point(0, Lanes(), 0, 0).value(direct.is_needed),
            lambda: kernel.vector_loop(extent, width, convolved),
            lambda: kernel.vector_loop(extent, width, transformed),
        )
    return Work(places.count, dims.ceildiv(extent, width) * len(taps) * len(matrix) * (4 + formulas.cost))


def _apply(matrix: Sequence[Row], values: Sequence[Register]) -> list[Register]:
    """Rows, or columns, that come from opposite points share their even and odd halves."""
    results = []
    for row in matrix:
        mirrored = [-factor if position % 2 else factor for position, factor in enumerate(row)]
        if any(list(other) in (mirrored, [-factor for factor in mirrored]) for other in matrix if other is not row):
            # The builder writes each half once, provided that both rows ask for it with the same sign.
            halves = [_normalised(row[parity::2], values[parity::2]) for parity in (0, 1)]
            results.append(_combine(*zip(*halves, strict=True)))
        else:
            results.append(_combine(*zip(*_paired(row, values), strict=True)))
    return results


def _normalised(row: Row, values: Sequence[Register]) -> tuple[float, Register]:
    last = next(factor for factor in reversed(row) if factor)
    # For integers the factors must stay whole.
    shared = last if values[0].dtype.is_float else math.copysign(math.gcd(*map(int, row)), last)
    return shared, _combine([factor / shared for factor in row], values)


def _paired(row: Row, values: Sequence[Register]) -> list[tuple[float, Register]]:
    """Neighbours with equal or opposite factors, as their sum or difference."""
    terms, position = [], 0
    while position < len(row):
        factor, value = row[position], values[position]
        if position % 2 and position + 1 < len(row) and abs(row[position + 1]) == abs(factor):
            position += 1
            value = value + values[position] if row[position] == factor else value - values[position]
        terms.append((factor, value))
        position += 1
    return terms


def _combine(factors: Row, values: Sequence[Register]) -> Register:
    terms = [(factor, value) for factor, value in zip(factors, values, strict=True) if factor]
    (first_factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if first_factor == 1 else total * first_factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
    return total
