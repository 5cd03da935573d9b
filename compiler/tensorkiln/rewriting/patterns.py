"""The matcher. A pattern says what a tensor's elements are, and not how the model spelled them.

Sums and products match in either order. Views between the operations make no difference: each part is followed to
the element that it really reads. A name that stands twice in a pattern must be the same elements both times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import DType
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import splat_number
from tensorkiln.primitives.definitions import apply_map, axis_symbols
from tensorkiln.primitives.graph import tensor_type

_COMMUTING = (tk.Add, tk.Mul, tk.Max, tk.Min, tk.Equal)


class _Elements(NamedTuple):
    """For each index of `shape`, the element of `value` at `place`."""

    value: Value
    place: Shape
    shape: Shape

    @staticmethod
    def of(value: Value) -> _Elements:
        return _Elements(value, axis_symbols(views.shape_of(value)), views.shape_of(value))

    def beneath(self) -> _Elements:
        return _Elements(*views.pull(self.value, self.place), self.shape)

    def tensor(self) -> Tensor:
        is_whole = self == _Elements.of(self.value)
        return (
            Tensor(self.value) if is_whole else Tensor(self.value).at(self.shape, lambda at: apply_map(self.place, at))
        )


@dataclass(frozen=True)
class Match:
    """`inside` has the operations that the pattern spells, and `readers` also the views of what it only names."""

    named: Mapping[str, Any] = field(default_factory=dict)
    inside: tuple[Operation, ...] = ()
    readers: tuple[Operation, ...] = ()

    def arguments(self) -> dict[str, Any]:
        return {name: x.tensor() if isinstance(x, _Elements) else x for name, x in self.named.items()}

    def is_private(self, uses: Counter[Value]) -> bool:
        """Whether nothing else needs what lies inside, so that it goes when the result is replaced."""
        reads = Counter(operand for operation in {*self.inside, *self.readers} for operand in operation.operands)
        return all(uses[operation.result] <= reads[operation.result] for operation in self.inside[1:])

    def naming(self, name: str, found: object) -> Iterator[Match]:
        if name not in self.named:
            yield replace(self, named={**self.named, name: found})
            return
        earlier, later = (x.beneath() if isinstance(x, _Elements) else x for x in (self.named[name], found))
        if earlier == later:
            yield self


_Matcher: TypeAlias = Callable[[_Elements, Match], Iterator[Match]]


@dataclass(frozen=True)
class Pattern:
    """`kinds` are the operations at which it may start. With none, it takes any value."""

    follow: _Matcher
    kinds: tuple[type[Operation], ...] = ()

    def matches(self, value: Value) -> Iterator[Match]:
        return self.follow(_Elements.of(value), Match())

    def __or__(self, other: Pattern) -> Pattern:
        def either(elements: _Elements, match: Match) -> Iterator[Match]:
            yield from self.follow(elements, match)
            yield from other.follow(elements, match)

        return Pattern(either, self.kinds + other.kinds if self.kinds and other.kinds else ())

    def __and__(self, other: Pattern) -> Pattern:
        def both(elements: _Elements, match: Match) -> Iterator[Match]:
            return (second for first in self.follow(elements, match) for second in other.follow(elements, first))

        return Pattern(both, self.kinds or other.kinds)

    def __add__(self, other: Pattern) -> Pattern:
        return apply(tk.Add, self, other)

    def __sub__(self, other: Pattern) -> Pattern:
        return apply(tk.Sub, self, other)

    def __mul__(self, other: Pattern) -> Pattern:
        return apply(tk.Mul, self, other)

    def __truediv__(self, other: Pattern) -> Pattern:
        return apply(tk.Div, self, other)


def var(name: str, dtypes: Collection[DType] = ()) -> Pattern:
    """Any tensor, or any of these types. It comes with the shape of the pattern's result."""

    def follow(elements: _Elements, match: Match) -> Iterator[Match]:
        if not dtypes or tensor_type(elements.value).dtype in dtypes:
            yield from replace(match, readers=(*match.readers, *views.beneath(elements.value)[1])).naming(
                name, elements
            )

    return Pattern(follow)


def broadcast(name: str, dtypes: Collection[DType] = ()) -> Pattern:
    """A tensor that repeats a smaller one, or is a constant, as a scale or a zero point does."""
    return satisfying(is_parameter) & var(name, dtypes)


def is_parameter(value: Value) -> bool:
    source = views.beneath(value)[0]
    repeats = not dims.never_negative(tensor_type(source).count - tensor_type(value).count)
    return repeats or isinstance(source.producer, tk.Stored)


def satisfying(test: Callable[[Value], bool]) -> Pattern:
    return Pattern(lambda elements, match: iter([match] if test(elements.value) else ()))


def number(wanted: float | str) -> Pattern:
    """A constant that is this number everywhere. Given a name, any number."""

    def follow(elements: _Elements, match: Match) -> Iterator[Match]:
        if (found := splat_number(elements.value)) is not None:
            yield from match.naming(wanted, found) if isinstance(wanted, str) else [match] * (found == wanted)

    return Pattern(follow)


def apply(kind: type[tk.Pointwise], *operands: Pattern) -> Pattern:
    def parts(operation: tk.Pointwise, at: _Elements, match: Match) -> Iterator[Match]:
        given = [at._replace(value=operand) for operand in operation.operands]
        yield from _each(operands, given, match)
        if isinstance(operation, _COMMUTING) and given[0] != given[1]:
            yield from _each(operands, given[::-1], match)

    return _operation(kind, len(operands), parts)


def cast(operand: Pattern, *dtypes: DType) -> Pattern:
    """To one of these types."""
    converted = apply(tk.Cast, operand)
    return replace(satisfying(lambda value: tensor_type(value).dtype in dtypes) & converted, kinds=converted.kinds)


def reduced(combine: str, operand: Pattern) -> Pattern:
    """A reduction that is broadcast back along what it reduced. Those are named as `axes`."""

    def parts(operation: tk.Reduce, at: _Elements, match: Match) -> Iterator[Match]:
        (source,), moving = operation.operands, dims.symbols_of(*at.place)
        symbols = axis_symbols(at.shape)
        axes = tuple(axis for axis, symbol in enumerate(symbols) if symbol != 0 and str(symbol) not in moving)
        sizes = [views.shape_of(source)[axis] for axis in operation.axes]
        if operation.combine == combine and sizes == [at.shape[axis] for axis in axes]:
            filled = dict(zip(operation.axes, (symbols[axis] for axis in axes), strict=True))
            index = tuple(filled.get(axis, entry) for axis, entry in enumerate(at.place))
            for named in match.naming("axes", axes):
                yield from operand.follow(_Elements(source, index, at.shape), named)

    return _operation(tk.Reduce, 1, parts)


def along_axes(kind: type[tk.AlongAxes], name: str, operand: Pattern) -> Pattern:
    """Such a composite, named as an operation, if the views keep its rows whole. Their axes are named as `axes`."""

    def parts(operation: tk.AlongAxes, at: _Elements, match: Match) -> Iterator[Match]:
        symbols, own = axis_symbols(at.shape), views.shape_of(operation.result)
        rows = [at.place[axis] for axis in operation.axes]
        others = dims.symbols_of(*(entry for axis, entry in enumerate(at.place) if axis not in operation.axes))
        if all(entry != 0 and entry in symbols and str(entry) not in others for entry in rows):
            axes = tuple(map(symbols.index, rows))
            if [at.shape[axis] for axis in axes] == [own[axis] for axis in operation.axes]:
                for named in (both for one in match.naming("axes", axes) for both in one.naming(name, operation)):
                    yield from operand.follow(at._replace(value=operation.operands[0]), named)

    return _operation(kind, 1, parts)


def product(rows: Pattern, weights: Pattern) -> Pattern:
    """A matrix product, at the top of a pattern. What its operands name has their shapes."""

    def parts(operation: tk.Matmul, at: _Elements, match: Match) -> Iterator[Match]:
        is_whole = at == _Elements.of(operation.result)
        return _each((rows, weights), list(map(_Elements.of, operation.operands)), match) if is_whole else iter(())

    return _operation(tk.Matmul, 2, parts)


def _operation(kind: type[Operation], arity: int, parts: Callable[[Any, _Elements, Match], Iterator[Match]]) -> Pattern:
    def follow(elements: _Elements, match: Match) -> Iterator[Match]:
        source, chain = views.beneath(elements.value)
        if isinstance(source.producer, kind) and len(source.producer.operands) == arity:
            entered = replace(match, inside=(*match.inside, *chain, source.producer))
            yield from parts(source.producer, elements.beneath() if chain else elements, entered)

    return Pattern(follow, (kind,))


def _each(patterns: Sequence[Pattern], given: Sequence[_Elements], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for first in patterns[0].follow(given[0], match):
        yield from _each(patterns[1:], given[1:], first)
