"""Automata that read a text from its end. One pass then gives the longest match at every start.

Thompson's construction is as large as the pattern. It is made deterministic where that is cheap, and is otherwise
walked as it is, in several states at once. Both are the same `State`s, so the runtime has one loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tensorkiln.maths.patterns.alphabet import TRAILING, Alphabet, find_alphabet
from tensorkiln.maths.patterns.library import Characters, too_large
from tensorkiln.maths.patterns.terms import (
    ANYWHERE,
    AnyByte,
    Assertion,
    Choice,
    Kind,
    Repeat,
    Series,
    Term,
    context_bit,
)

MAX_STATES = 200_000
# Steps of the subset construction, which take under half a second.
_EFFORT = 400_000
NOWHERE, ACCEPT = 0, 1
_BETWEEN_CHARACTERS = Assertion.that(lambda before, after: after is not Kind.TRAILING_BYTE)


@dataclass(slots=True)
class State:
    """In any of `contexts` it also stands for its `forks`. A byte leads to `base + moves[symbol]`, if there is one."""

    contexts: int = 0
    forks: tuple[int, int] = (NOWHERE, NOWHERE)
    moves: dict[int, int] = field(default_factory=dict)
    base: int = 0


@dataclass(frozen=True)
class Automaton:
    """`entries` has each pattern's first state, for each kind of thing that may follow a match."""

    alphabet: Alphabet
    states: list[State]
    entries: list[list[int]]


def build_automaton(terms: Sequence[Term]) -> Automaton:
    thompson = _Construction()
    entries = [[thompson.add_pattern(term)] * len(Kind) for term in terms]
    plain = Automaton(thompson.add_moves(), thompson.states, entries)
    return _determinise(plain) or plain


class _Construction:
    def __init__(self) -> None:
        self.states = [State(), State()]
        self._readers: defaultdict[Characters | AnyByte, list[State]] = defaultdict(list)
        # A term, the state that is to begin it, and the state that follows it. Patterns nest deeper than Python calls.
        self._waiting: list[tuple[Term, int, int]] = []

    def add_pattern(self, term: Term) -> int:
        entry = self._enter(term, ACCEPT)
        while self._waiting:
            self._write(*self._waiting.pop())
        return entry

    def _add(self, state: State) -> int:
        self.states.append(state)
        return len(self.states) - 1

    def _enter(self, term: Term, following: int) -> int:
        number = self._fork(NOWHERE, NOWHERE)
        self._waiting.append((term, number, following))
        return number

    def _fork(self, first: int, second: int) -> int:
        if len(self.states) >= MAX_STATES:
            raise too_large("states in its automaton", MAX_STATES)
        return self._add(State(ANYWHERE.contexts, (first, second)))

    def _write(self, term: Term, number: int, following: int) -> None:
        state = self.states[number]
        match term:
            case Characters() | AnyByte():
                state.base = following - 1
                self._readers[term].append(state)
            case Assertion(contexts):
                state.contexts, state.forks = contexts, (following, NOWHERE)
            case Series(parts):
                for part in parts[:-1]:
                    following = self._enter(part, following)
                self._waiting.append((parts[-1], number, following))
            case Choice(options):
                others = self._enter(options[0], following)
                for option in options[1:-1]:
                    others = self._fork(self._enter(option, following), others)
                state.forks = (self._enter(options[-1], following), others)
            case Repeat():
                state.forks = (self._repeat(term, following), NOWHERE)

    def _repeat(self, term: Repeat, following: int) -> int:
        entry, required = following, term.least
        if term.most is None:
            loop = self._fork(NOWHERE, NOWHERE)
            body = self._enter(term.body, loop)
            self.states[loop].forks = (body, following)
            entry, required = (body, required - 1) if required else (loop, 0)
        else:
            for _ in range(term.most - term.least):
                entry = self._fork(self._enter(term.body, entry), following)
        for _ in range(required):
            entry = self._enter(term.body, entry)
        return entry

    def add_moves(self) -> Alphabet:
        """The states that read one class share their moves."""
        alphabet = find_alphabet([term for term in self._readers if isinstance(term, Characters)])
        trailing = {TRAILING: 1}
        for term, readers in self._readers.items():
            symbols = alphabet.members[term] if isinstance(term, Characters) else range(len(alphabet.kinds))
            moves = dict.fromkeys(symbols, 1)
            for state in readers:
                if isinstance(term, AnyByte) or term in alphabet.ascii_only:
                    state.moves = moves
                    continue
                # Read from its end, a character is its trailing bytes and then its first.
                first = self._add(State(moves=moves, base=state.base))
                rest = self._add(State(ANYWHERE.contexts, (first, NOWHERE), trailing, base=first))
                state.contexts, state.forks = _BETWEEN_CHARACTERS.contexts, (rest, NOWHERE)
        return alphabet


def _reached(states: Sequence[State], numbers: frozenset[int], context: int) -> Iterator[int]:
    seen, waiting = {NOWHERE, *numbers}, list(numbers)
    while waiting:
        yield (number := waiting.pop())
        if states[number].contexts & context:
            forks = set(states[number].forks) - seen
            seen |= forks
            waiting += forks


def _determinise(plain: Automaton) -> Automaton | None:
    """A new state is a set of old ones, with the kind of the byte that was last read. None if that takes too long."""
    states, kinds, effort = [State(), State()], plain.alphabet.kinds, 0
    numbers: dict[tuple[frozenset[int], Kind], int] = {}
    waiting = []

    def number_of(members: frozenset[int], after: Kind) -> int:
        if (members, after) not in numbers:
            numbers[members, after] = len(states)
            states.append(State(forks=(ACCEPT, NOWHERE)))
            waiting.append((states[-1], members, after))
        return numbers[members, after]

    entries = [[number_of(frozenset([entry[kind]]), kind) for kind in Kind] for entry in plain.entries]
    while waiting:
        state, members, after = waiting.pop()
        targets: defaultdict[int, set[int]] = defaultdict(set)
        for before in Kind:
            for number in _reached(plain.states, members, context_bit(before, after)):
                old = plain.states[number]
                state.contexts |= context_bit(before, after) if number == ACCEPT else 0
                for symbol, move in old.moves.items():
                    if kinds[symbol] is before:
                        targets[symbol].add(old.base + move)
                if (effort := effort + 1 + len(old.moves) // len(Kind)) > _EFFORT:
                    return None
        state.moves = {symbol: number_of(frozenset(reached), kinds[symbol]) for symbol, reached in targets.items()}
        # The row of its moves is stored whole, with the gaps.
        effort += (max(targets, default=0) - min(targets, default=0)) // 4
    return Automaton(plain.alphabet, states, entries)
