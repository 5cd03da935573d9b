"""Writes formulas out as code, at one place in the loops: for a single element, or for a vector of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, reduce

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INDEX, INT64, DType
from tensorkiln.kernels.formulas import Apply, Formula, Guard, Index, Literal, Load, Lookup, Store
from tensorkiln.kernels.kernel import Kernel, Lanes
from tensorkiln.kernels.shuffles import concatenated, load_nearby, store_in_runs
from tensorkiln.loops import conversions
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import tk
from tensorkiln.primitives.elementwise import ELEMENTWISE


class Point:
    """`at` gives the domain's symbols their values, and `given` holds the formulas that are already computed.

    A value that is the same in every lane stays a scalar.
    """

    def __init__(
        self,
        kernel: Kernel,
        at: Mapping[str, Dim],
        lanes: Lanes,
        given: Mapping[Formula, Register | Load] = {},
        irregular: frozenset[str] = frozenset(),
    ) -> None:
        self._kernel = kernel
        self._build = kernel.build
        self._at = at
        self._lanes = lanes
        self._values = dict(given)
        # The symbols that stand for a vector of indices that were read from memory.
        self._irregular = irregular

    def place(self, expression: Dim) -> Dim:
        return dims.substitute(expression, self._at)

    def value(self, formula: Formula) -> Register:
        known = self._values.get(formula)
        if not isinstance(known, Register):
            known = self._values[formula] = self._compute(known or formula)
        return known

    def _compute(self, formula: Formula) -> Register:
        match formula:
            case Literal():
                return self._build.constant(formula.number, formula.dtype)
            case Index():
                return self._build.register(self.place(formula.value), INT64)
            case Load():
                return self._load(formula)
            case Apply():
                return self._apply(formula.primitive, formula.dtype, *map(self.value, formula.operands))
            case Guard():
                return self._guard(formula)
            case Lookup():
                return self._look_up(formula)
        raise AssertionError(f"nothing gave a value to {type(formula).__name__}")

    def _apply(self, primitive: tk.Pointwise, dtype: DType, first: Register, *others: Register) -> Register:
        match primitive:
            case tk.Select():
                return first.select(*others)
            case tk.Bitcast():
                return first.bitcast(dtype)
            case tk.Cast() if primitive.flushes and self._kernel.target.has_bf16_conversion:
                return conversions.truncated(first, dtype)
            case tk.Cast():
                return conversions.cast(first, dtype, native_f16=self._kernel.target.has_f16_conversion)
        return ELEMENTWISE[primitive.name].emit(first, *others)

    def _split(self, expression: Dim) -> tuple[Dim, Dim]:
        """An expression as the part that all lanes share, and the rest."""
        varying = self._irregular | dims.symbols_of(self._lanes.symbol)
        terms = dims.terms_of(self.place(expression)).items()
        shared = {key: scale for key, scale in terms if all(atom.symbols.isdisjoint(varying) for atom in key)}
        return dims.from_terms(shared), dims.from_terms({key: scale for key, scale in terms if key not in shared})

    def _load(self, load: Load) -> Register:
        if load.tensor in self._kernel.scalars:
            return self._kernel.scalars[load.tensor]
        buffer, lanes = self._kernel.buffers[load.tensor], self._lanes
        start, spread = self._split(load.position)
        if spread == 0:
            return buffer.load(start)
        stride = (
            dims.stride_along(spread, str(lanes.symbol))
            if self._irregular.isdisjoint(dims.symbols_of(spread))
            else None
        )
        if stride != 1 and (nearby := load_nearby(buffer, start, spread, lanes)) is not None:
            return nearby
        # A stride that is not known until run time is that of a broadcast which may not happen, and is usually 1.
        return self._build.branch(
            0 if stride is None else dims.equal(stride, 1),
            lambda: [buffer.load(start, lanes.count, lanes.mask)],
            lambda: [buffer.gather(start, self._build.index(spread), lanes.mask)],
        )[0]

    def store(self, place: Load, value: Register) -> None:
        buffer, lanes = self._kernel.buffers[place.tensor], self._lanes
        start, spread = self._split(place.position)
        if spread == 0:
            buffer.store(start, value.lane(0))
        elif spread == lanes.symbol:
            buffer.store(start, value.splat(lanes.count), lanes.mask)
        elif not store_in_runs(buffer, start, spread, lanes, value.splat(lanes.count)):
            buffer.scatter(start, self._build.index(spread), value.splat(lanes.count), lanes.mask)

    def prefetch(self, place: Load, ahead: int = 0) -> None:
        self._kernel.buffers[place.tensor].prefetch(self._split(place.position)[0] + ahead)

    def store_all(self, stores: Sequence[Store] | None = None) -> None:
        """By default, every result of the group. All are computed first, because one may be stored over an operand."""
        for store, value in [
            (x, self.value(x.formula)) for x in (self._kernel.formulas.stores if stores is None else stores)
        ]:
            self.store(store.place, value)

    @staticmethod
    def store_together(points: Sequence[Point]) -> None:
        """As `store_all`, on one long vector. The steps of a function, which each wait for the last, then overlap."""
        first, count = points[0], points[0]._lanes.count

        @cache
        def joined(formula: Formula) -> Register:
            if isinstance(formula, Apply):
                return first._apply(formula.primitive, formula.dtype, *map(joined, formula.operands))
            parts = [point.value(formula) for point in points]
            is_one_scalar = all(part.lanes == 1 and part.value is parts[0].value for part in parts)
            return parts[0] if is_one_scalar else concatenated([part.splat(count) for part in parts])

        for place, whole in [(store.place, joined(store.formula)) for store in first._kernel.formulas.stores]:
            for at, point in enumerate(points):
                picks = tuple(range(at * count, (at + 1) * count))
                point.store(place, whole.shuffle(whole, picks) if whole.lanes > count else whole)

    def _guard(self, guard: Guard) -> Register:
        """Most vectors of a padded row lie wholly inside it, which their two ends show."""
        lanes, inner, name = self._lanes, guard.operands[0], str(self._lanes.symbol)
        coordinates = list(map(self.place, guard.coordinates))
        strides = {dims.stride_along(coordinate, name) for coordinate in coordinates}
        if self._irregular or not isinstance(inner, Load) or None in strides or strides <= {0}:
            return self._guard_each_lane(guard)
        tests = [
            dims.at_most(0, end) * dims.less(end, size)
            for coordinate, size in zip(coordinates, guard.sizes, strict=True)
            for end in (dims.substitute(coordinate, {name: lane}) for lane in (0, lanes.count - 1))
        ]
        if 0 in tests or set(tests) == {1}:
            return self._guard_each_lane(guard)
        return self._build.branch(
            reduce(Register.__and__, (self._build.index(test) for test in tests if test != 1)),
            lambda: [Point(self._kernel, self._at, lanes).value(inner).splat(lanes.count)],
            lambda: [Point(self._kernel, self._at, lanes, self._values)._guard_each_lane(guard).splat(lanes.count)],
        )[0]

    def _guard_each_lane(self, guard: Guard) -> Register:
        tests = []
        for coordinate, size in zip(map(self.place, guard.coordinates), guard.sizes, strict=True):
            inside = dims.at_most(0, coordinate) * dims.less(coordinate, size)
            if inside == 0:
                return self.value(guard.operands[1])
            if inside != 1:
                index = self._build.index(coordinate)
                tests.append((index >= 0) & (index < size))
        if not tests:
            return self.value(guard.operands[0])
        fill, inside_lanes, lanes = self.value(guard.operands[1]), reduce(Register.__and__, tests), self._lanes
        is_needed = inside_lanes
        if inside_lanes.lanes > 1:
            mask = inside_lanes if lanes.mask is None else inside_lanes & lanes.mask
            lanes, is_needed = Lanes(lanes.count, lanes.symbol, mask), mask.any()

        def read() -> list[Register]:
            value = Point(self._kernel, self._at, lanes, irregular=self._irregular).value(guard.operands[0])
            return [(inside_lanes.select(value, fill) if inside_lanes.lanes > 1 else value).splat(lanes.count)]

        return self._build.branch(is_needed, read, lambda: [fill.splat(lanes.count)])[0]

    def _look_up(self, lookup: Lookup) -> Register:
        at, irregular = dict(self._at), set(self._irregular)
        for name, operand, size in zip(lookup.names, lookup.operands[1:], lookup.sizes, strict=True):
            index = self.value(operand).convert(INDEX).minimum(size - 1).maximum(0)
            at[name] = self._build.symbol(index, size)
            irregular |= dims.symbols_of(at[name]) if index.lanes > 1 else set()
        return Point(self._kernel, at, self._lanes, irregular=frozenset(irregular)).value(lookup.operands[0])

    def masked(self, value: Register, neutral: float) -> Register:
        """`value` in the lanes that are in use, and `neutral` in the others."""
        value, mask = value.splat(self._lanes.count), self._lanes.mask
        return value if mask is None else mask.select(value, neutral)
