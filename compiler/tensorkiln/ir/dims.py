"""Integer expressions over symbols: the dimensions of tensors, and the indices into them.

A `Dim` is a plain `int` or a polynomial over atoms, kept in one canonical form, so that `==` is a proof of equality.
Conditions are dims that are 0 or 1. Division and remainder round down, and take their divisor to be positive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from tensorkiln.ir.caching import cached_field, remembered

# No address space holds a larger tensor, which lets `min(n, INT64_MAX)` fold to `n`.
MAX_SIZE = 2**48
# A symbol with this prefix stands for any 64-bit integer. Every other one is a size or an index, never negative.
SIGNED_PREFIX = "_"
_PROOF_DEPTH = 8
_SERIALS = count()


class Atom(str):
    """A factor that polynomial arithmetic cannot open. Being its own text makes it quick to hash and to sort."""

    serial: int
    kind: str
    arguments: tuple[Dim, ...]
    low: int
    high: int
    ceilings: tuple[Dim, ...]
    floors: tuple[Dim, ...]
    symbols: frozenset[str]


Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """A polynomial that is not a constant."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @cached_field
    def fingerprint(self) -> str:
        """Equal only for the very same atoms, which `==` tells by their text alone."""
        return repr([(coefficient, *[atom.serial for atom in key]) for key, coefficient in self.terms.items()])

    @cached_field
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))

    @cached_field
    def bounds(self) -> tuple[int, int]:
        total_low = total_high = 0
        for monomial, coefficient in self.terms.items():
            low = high = coefficient
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
            total_low, total_high = total_low + low, total_high + high
        return total_low, total_high

    @cached_field
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    @cached_field
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: (-len(term[0]), term[0])):
            factors = [*monomial] if monomial and abs(coefficient) == 1 else [str(abs(coefficient)), *monomial]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(factors)
        return text

    @cached_field
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"'{self}' is not known until run time")

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if not other:
                return self
            added: dict[Monomial, int] = {(): other}
        elif isinstance(other, Expr):
            added = other.terms
        else:
            return NotImplemented
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if total := terms.get(monomial, 0) + coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Expr(terms) if len(terms) > (() in terms) else terms.get((), 0)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Expr({monomial: coefficient * other for monomial, coefficient in self.terms.items()})
        if not isinstance(other, Expr):
            return NotImplemented
        terms: dict[Monomial, int] = {}
        for right, right_coefficient in other.terms.items():
            for left, left_coefficient in self.terms.items():
                monomial = tuple(sorted(left + right)) if right else left
                terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
        return from_terms(terms)

    def __radd__(self, other: int) -> Dim:
        return self + other

    def __rmul__(self, other: int) -> Dim:
        return self * other

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: int) -> Dim:
        return mod(other, self)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): dim} if dim else {}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Expr(terms) if len(terms) > (() in terms) else terms.get((), 0)


def bounds(dim: Dim) -> tuple[int, int]:
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def symbols_of(*dims: Dim) -> frozenset[str]:
    return frozenset().union(*[dim.symbols for dim in dims if isinstance(dim, Expr)])


def symbol_name(dim: Dim) -> str | None:
    """The name of the symbol that `dim` is, if it is a bare symbol."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return str(atom) if atom is not None and atom.kind == "symbol" else None


def _atom(
    kind: str, arguments: Shape, low: int, high: int, ceilings: Shape = (), floors: Shape = (), name: str = ""
) -> Dim:
    if low == high:
        return low
    atom = Atom(name or f"{kind}({', '.join(map(str, arguments))})")
    atom.kind, atom.arguments, atom.low, atom.high = kind, arguments, low, high
    atom.ceilings, atom.floors, atom.serial = ceilings, floors, next(_SERIALS)
    atom.symbols = frozenset([name]) if name else symbols_of(*arguments)
    return Expr({(atom,): 1})


@remembered
def symbol(name: str) -> Dim:
    low, high = (-(2**63), 2**63 - 1) if name.startswith(SIGNED_PREFIX) else (0, MAX_SIZE)
    return _atom("symbol", (), low, high, name=name)


@remembered
def index_symbol(name: str, extent: Dim) -> Dim:
    """A symbol that runs from 0 up to `extent`. Knowing that is what lets divisions cancel."""
    ceilings = (extent - 1,) if isinstance(extent, Expr) else ()
    return _atom("symbol", (), 0, max(bounds(extent)[1] - 1, 0), ceilings, name=name)


def never_negative(dim: Dim, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `dim >= 0` can be proved: by intervals, or by replacing an atom with one of its symbolic bounds."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    return _is_bounded_by_zero(dim, depth)


@remembered
def _is_bounded_by_zero(dim: Dim, depth: int) -> bool:
    for monomial, coefficient in sorted(terms_of(dim).items(), key=lambda term: (term[1], term[0])):
        for position, atom in enumerate(monomial):
            limits = atom.ceilings if coefficient < 0 else atom.floors
            rest = monomial[:position] + monomial[position + 1 :]
            if limits and all(other.low >= 0 for other in rest):
                others, factor = dim - Expr({monomial: coefficient}), from_terms({rest: coefficient})
                return any(never_negative(others + factor * limit, depth - 1) for limit in limits)
    return False


def _within(dim: Dim, extent: Dim) -> bool:
    return never_negative(dim) and never_negative(extent - 1 - dim)


def _divide(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Polynomial long division: a quotient, and the terms that the divisor does not go into."""

    def order(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
        return -len(term[0]), term[0]

    lead, lead_coefficient = min(terms_of(divisor).items(), key=order)
    quotient: Dim = 0
    remainder: Dim = 0
    while dividend != 0:
        monomial, coefficient = min(terms_of(dividend).items(), key=order)
        if coefficient % lead_coefficient == 0 and all(monomial.count(atom) >= lead.count(atom) for atom in lead):
            rest = list(monomial)
            for atom in lead:
                rest.remove(atom)
            step = from_terms({tuple(rest): coefficient // lead_coefficient})
            quotient, dividend = quotient + step, dividend - step * divisor
        else:
            term = from_terms({monomial: coefficient})
            remainder, dividend = remainder + term, dividend - term
    return quotient, remainder


def _split(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`dividend` as `quotient * divisor + remainder`, with as simple a remainder as we can find."""
    if isinstance(divisor, int):
        terms = terms_of(dividend)
        quotient = from_terms(
            {key: value // divisor for key, value in terms.items() if not key or value % divisor == 0}
        )
        return quotient, dividend - quotient * divisor
    quotient, remainder = _divide(dividend, divisor)
    return (
        (quotient, remainder)
        if len(divisor.terms) == 1 or remainder == 0 or _within(remainder, divisor)
        else (0, dividend)
    )


def _common_factor(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim, Dim, Dim] | None:
    """Write `dividend` as `factor * coarse + fine` and `divisor` as `factor * rest`, with `fine` below `factor`."""
    if len(terms_of(divisor)) != 1:
        return None
    ((atoms, scale),) = terms_of(divisor).items()
    for monomial, coefficient in sorted(terms_of(dividend).items(), key=lambda term: (-abs(term[1]), term[0])):
        shared = tuple(atom for atom in dict.fromkeys(atoms) if atom in monomial)
        factor = from_terms({shared: math.gcd(coefficient, scale)})
        if factor != 1 and monomial:
            coarse, fine = _split(dividend, factor)
            if _within(fine, factor):
                return factor, coarse, fine, _divide(divisor, factor)[0]
    return None


def _ceiling(dim: Dim) -> Dim:
    """An upper bound with each index at its last value, for a sum of products that are never negative."""
    return sum(
        coefficient * product(atom.ceilings[0] if atom.ceilings else _highest(atom) for atom in monomial)
        for monomial, coefficient in terms_of(dim).items()
    )


def _highest(atom: Atom) -> Dim:
    return atom.high if atom.high < MAX_SIZE // 2**16 else Expr({(atom,): 1})


def _is_monotonic(dim: Dim) -> bool:
    return all(scale > 0 and all(atom.low >= 0 for atom in key) for key, scale in terms_of(dim).items())


@remembered
def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    # Only an empty tensor divides by zero, and no element of it is ever addressed.
    if divisor in (0, 1):
        return dividend
    if isinstance(divisor, int) and (divisor < 0 or isinstance(dividend, int)):
        return dividend // divisor if isinstance(dividend, int) else floordiv(-dividend, -divisor)
    quotient, remainder = _split(dividend, divisor)
    if remainder == 0 or _within(remainder, divisor):
        return quotient
    if common := _common_factor(remainder, divisor):
        _, coarse, _, rest = common
        return quotient + floordiv(coarse, rest)
    offset = terms_of(remainder).get((), 0)
    inner = remainder - offset
    if isinstance(inner, Expr) and inner.atom is not None and inner.atom.kind == "floordiv":
        numerator, denominator = inner.atom.arguments
        return quotient + floordiv(numerator + offset * denominator, denominator * divisor)
    low, high = bounds(remainder)
    ceilings: Shape = ()
    if _is_monotonic(remainder):
        count, excess = _divide(_ceiling(remainder) + 1, divisor)
        ceilings = (count - 1,) if excess == 0 else (remainder,)
    low, high = (low // divisor, high // divisor) if isinstance(divisor, int) else (min(low, 0), max(high, 0))
    return quotient + _atom("floordiv", (remainder, divisor), low, high, ceilings)


@remembered
def mod(dividend: Dim, divisor: Dim) -> Dim:
    if divisor in (0, 1):
        return 0
    if isinstance(divisor, int) and (divisor < 0 or isinstance(dividend, int)):
        return dividend % divisor if isinstance(dividend, int) else -mod(-dividend, -divisor)
    _, remainder = _split(dividend, divisor)
    if remainder == 0 or _within(remainder, divisor):
        return remainder
    if common := _common_factor(remainder, divisor):
        factor, coarse, fine, rest = common
        return factor * mod(coarse, rest) + fine
    ceilings = (divisor - 1,) if isinstance(divisor, Expr) else ()
    return _atom("mod", (remainder, divisor), 0, bounds(divisor)[1] - 1, ceilings)


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    return floordiv(dividend + divisor - 1, divisor)


@remembered
def minimum(left: Dim, right: Dim) -> Dim:
    if never_negative(right - left):
        return left
    if never_negative(left - right):
        return right
    pair = tuple(sorted((left, right), key=str))
    low, high = map(min, bounds(left), bounds(right))
    return _atom("min", pair, low, high, ceilings=pair)


@remembered
def maximum(left: Dim, right: Dim) -> Dim:
    if never_negative(left - right):
        return left
    if never_negative(right - left):
        return right
    pair = tuple(sorted((left, right), key=str))
    low, high = map(max, bounds(left), bounds(right))
    return _atom("max", pair, low, high, floors=pair)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


@remembered
def less(left: Dim, right: Dim) -> Dim:
    if never_negative(right - left - 1):
        return 1
    return 0 if never_negative(left - right) else _atom("less", (left, right), 0, 1)


def at_most(left: Dim, right: Dim) -> Dim:
    return 1 - less(right, left)


@remembered
def equal(left: Dim, right: Dim) -> Dim:
    if left == right:
        return 1
    if never_negative(left - right - 1) or never_negative(right - left - 1):
        return 0
    return _atom("equal", tuple(sorted((left, right), key=str)), 0, 1)


def either(*conditions: Dim) -> Dim:
    result: Dim = 0
    for condition in conditions:
        result = maximum(result, condition)
    return result


def choose(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    if isinstance(condition, int) or if_true == if_false:
        return if_false if condition == 0 else if_true
    (true_low, true_high), (false_low, false_high) = bounds(if_true), bounds(if_false)
    return _atom("choose", (condition, if_true, if_false), min(true_low, false_low), max(true_high, false_high))


def broadcast(*sizes: Dim) -> Dim:
    """The size that `sizes` broadcast to, given that they do: any of them that is not 1."""
    candidates: set[Dim] = set()
    for size in sizes:
        atom = size.atom if isinstance(size, Expr) else None
        candidates.update(atom.arguments if atom is not None and atom.kind == "broadcast" else [size])
    ordered = sorted(candidates - {1}, key=lambda size: (isinstance(size, Expr), len(str(size)), str(size)))
    for size in ordered:
        if equal(size, 1) == 0:
            return size
    # One that is 1 whenever another is can never be the only one that is not.
    for name in filter(None, map(symbol_name, ordered)):
        ordered = [size for size in ordered if symbol_name(size) or substitute(size, {name: 1}) != 1]
    if len(ordered) < 2:
        return ordered[0] if ordered else 1
    return _atom("broadcast", tuple(ordered), 0, MAX_SIZE)


FUNCTIONS: Mapping[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "less": less,
    "equal": equal,
    "choose": choose,
    "broadcast": broadcast,
}


def total(dims: Iterable[Dim]) -> Dim:
    """`sum` would copy the terms so far at each step."""
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, coefficient in terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def map_atoms(dim: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    terms: dict[Monomial, int] = {}
    for monomial, scale in terms_of(dim).items():
        factor = replace(monomial[0]) if len(monomial) == 1 else product(map(replace, monomial))
        for key, coefficient in terms_of(factor).items():
            terms[key] = terms.get(key, 0) + scale * coefficient
    return from_terms(terms)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace symbols, all at once."""

    def replace(atom: Atom) -> Dim:
        if atom.symbols.isdisjoint(values):
            return Expr({(atom,): 1})
        if atom.kind == "symbol":
            return values[atom]
        return FUNCTIONS[atom.kind](*(substitute(argument, values) for argument in atom.arguments))

    return dim if isinstance(dim, int) or dim.symbols.isdisjoint(values) else map_atoms(dim, replace)


@remembered
def stride_along(dim: Dim, name: str) -> Dim | None:
    """How far `dim` moves for each step of a symbol, or None if that is not the same for every step."""
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(dim).items():
        dependent = [atom for atom in monomial if name in atom.symbols]
        if dependent and dependent != [name]:
            return None
        if dependent:
            terms[tuple(atom for atom in monomial if atom != name)] = coefficient
    return from_terms(terms)


@remembered
def flatten_index(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major position of an element."""

    # Written as a subtraction, a remainder cancels against its quotient, which undoes `unflatten_index`.
    def expand(atom: Atom) -> Dim:
        if atom.kind != "mod":
            return Expr({(atom,): 1})
        dividend, divisor = atom.arguments
        return dividend - divisor * floordiv(dividend, divisor)

    position: Dim = 0
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + coordinate
    if isinstance(position, int) or not any(atom.kind == "mod" for monomial in position.terms for atom in monomial):
        return position
    expanded = map_atoms(position, expand)
    return expanded if len(str(expanded)) <= len(str(position)) else position


@remembered
def unflatten_index(position: Dim, shape: Sequence[Dim]) -> Shape:
    """The index of the element at a row-major position."""
    outermost = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    index: list[Dim] = [0] * len(shape)
    for axis in reversed(range(outermost, len(shape))):
        index[axis] = position if axis == outermost else mod(position, shape[axis])
        position = floordiv(position, shape[axis])
    return tuple(index)


@remembered
def reshape_index(index: Sequence[Dim], shape: Sequence[Dim], new_shape: Sequence[Dim]) -> Shape:
    """The index under `new_shape` of the element at `index` under `shape`. Axes that both share are left alone."""
    result: list[Dim] = []
    start = new_start = 0
    while new_start < len(new_shape):
        end, new_end = _matching_run(shape, start, new_shape, new_start)
        result += unflatten_index(flatten_index(index[start:end], shape[start:end]), new_shape[new_start:new_end])
        start, new_start = end, new_end
    return tuple(0 if size == 1 else coordinate for coordinate, size in zip(result, new_shape, strict=True))


def _matching_run(shape: Sequence[Dim], start: int, new_shape: Sequence[Dim], new_start: int) -> tuple[int, int]:
    """The ends of the shortest runs of axes that hold the same number of elements."""
    for new_end in range(new_start + 1, len(new_shape)):
        count = product(new_shape[new_start:new_end])
        for end in range(start, len(shape) + 1):
            if product(shape[start:end]) == count:
                return end, new_end
    return len(shape), len(new_shape)
