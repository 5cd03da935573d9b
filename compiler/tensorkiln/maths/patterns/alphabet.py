"""Gives one symbol to all the characters that the patterns treat alike.

A character's first byte bears its symbol. Its other bytes are `TRAILING`, and a byte that is not UTF-8 is `STRAY`.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tensorkiln.maths.patterns.library import CODE_POINTS, Characters, too_large
from tensorkiln.maths.patterns.terms import Kind

MAX_CLASSES = 1000
MAX_ENTRIES = 4_000_000
STRAY, TRAILING = 0, 1
_ASCII = 128
_NEWLINE, _WORD = Characters("\n"), Characters("\\w")


@dataclass(frozen=True)
class Alphabet:
    """Unicode is cut into ranges that begin at `starts`. Each character of ASCII is a range of its own."""

    starts: list[int]
    symbol_of_range: list[int]
    kinds: list[Kind]
    members: dict[Characters, tuple[int, ...]]
    ascii_only: frozenset[Characters]


def find_alphabet(classes: Collection[Characters]) -> Alphabet:
    if sum(not each.is_literal for each in classes) > MAX_CLASSES:
        raise too_large("different classes of characters", MAX_CLASSES)
    bounds = {each: each.bounds() for each in dict.fromkeys([_NEWLINE, _WORD, *classes])}
    cuts = sorted({*range(_ASCII + 1), CODE_POINTS}.union(*bounds.values()))
    places = {code: place for place, code in enumerate(cuts)}
    spans = {
        each: [range(places[low], places[high]) for low, high in zip(codes[::2], codes[1::2], strict=True)]
        for each, codes in bounds.items()
    }
    if sum(len(span) for held in spans.values() for span in held) > MAX_ENTRIES:
        raise too_large("entries in its tables", MAX_ENTRIES)
    holders: list[list[int]] = [[] for _ in cuts[:-1]]
    for number, held in enumerate(spans.values()):
        for place in (place for span in held for place in span):
            holders[place].append(number)
    numbers: dict[tuple[int, ...], int] = {}
    symbols = [numbers.setdefault(tuple(each), TRAILING + 1 + len(numbers)) for each in holders]
    members = {each: tuple(sorted({symbols[at] for span in held for at in span})) for each, held in spans.items()}
    kinds = [Kind.OTHER] * (TRAILING + 1 + len(numbers))
    for kind, held_symbols in {Kind.NEWLINE: members[_NEWLINE], Kind.WORD: members[_WORD]}.items():
        for symbol in held_symbols:
            kinds[symbol] = kind
    kinds[TRAILING] = Kind.TRAILING_BYTE
    ascii_only = frozenset(each for each, codes in bounds.items() if max(codes, default=0) <= _ASCII)
    return Alphabet(cuts[:-1], symbols, kinds, members, ascii_only)
