"""Lowers what follows a rank that depends on the run: a Squeeze without axes, or an If whose branches differ.

A tensor's rank is static, so the nodes that depend on it are lowered once for each way, until the ranks agree again or
the outputs are reached. A side on which one is in error is dropped, and a run that needs it fails with that error.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

from tensorkiln.diagnostics import Diagnostic, Findings, Location, Outcome, Severity
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.lowering.layers import lower_run
from tensorkiln.lowering.open_ranks import join_outputs
from tensorkiln.lowering.repeats import noted_run
from tensorkiln.operators.branches import RanksDifferError, assume, join_branches
from tensorkiln.operators.structures.forms import ranks_agree
from tensorkiln.primitives import require
from tensorkiln.primitives.graph import Graph

FAILED = object()
# Each fork that opens inside another doubles the work.
_MAX_DEPTH = 4
_NOT_FOLLOWED = "these inputs give its result a rank that was not compiled: fix their shapes, or give Squeeze its axes"
_TOO_MANY = f"so do those of {_MAX_DEPTH} nodes before it, which is the limit"
_STAYS_OPEN = "that cannot be followed out of its subgraph"


class Outside(NamedTuple):
    """The block in which a node with subgraphs is being written, and the symbols that there were before it."""

    block: Block
    symbols: frozenset[str]


class Lowering(Protocol):
    graph: Graph
    findings: Findings
    values: MutableMapping[Value, Any]
    outside: Outside | None

    def lower_node(self, node: Operation, opsets: Mapping[str, int]) -> None: ...

    def reporting(self, location: Location) -> AbstractContextManager[None]: ...

    def warn(self, warning: Diagnostic) -> None: ...

    def aside(self) -> Self:
        """One that sees this one's values, and keeps its own values and findings to itself."""


@dataclass
class _Source:
    block: Block
    opsets: Mapping[str, int]

    @cached_property
    def last_use(self) -> Mapping[Value, int]:
        return {value: position for position, node in enumerate(self.block.operations) for value in node.reads()}


@dataclass
class _Fork:
    location: Location
    holds: Dim
    sides: tuple[_Path, _Path]
    # The values that only the sides have, and that are still needed.
    live: list[Value]


def lower_nodes(lowering: Lowering, block: Block, opsets: Mapping[str, int]) -> None:
    path, position = _Path(lowering, _Source(block, opsets), lowering.graph.block, 0), 0
    while position < len(block.operations) - 1:
        run = noted_run(block.operations, position, lambda: path.source.last_use)
        for _ in range(len(run.first) if run else 1):
            path.step(position)
            position += 1
        if run is not None and path.fork is None and lower_run(lowering, run, opsets):
            position += sum(map(len, run.layers))
    if block.terminator.name == "func.return":
        path.join_outputs()
    while (fork := path.fork) is not None:
        if _may_leave(lowering, fork):
            with path.closing(fork):
                # The nodes after a subgraph may yet make the ranks agree.
                raise RanksDifferError(fork.holds)
        lowering.warn(_one_rank_only(fork.location, _STAYS_OPEN))
        path.keep(fork, fork.sides[0], _NOT_FOLLOWED)


def _may_leave(lowering: Lowering, fork: _Fork) -> bool:
    """The node around the subgraph will be lowered again for each way, and must then meet the same condition."""
    outside, graph = lowering.outside, lowering.graph
    if outside is None or dims.symbols_of(fork.holds) <= outside.symbols:
        return True
    # What a known branch has written is found again, but for an operator's own loops, which bring new symbols.
    is_first = outside.block is graph.block and not graph.recall(("left", fork.location))
    graph.remember(("left", fork.location), True)
    return is_first


def _one_rank_only(location: Location, reason: str) -> Diagnostic:
    message = f"the rank of its result depends on the run, and {reason}: a run that needs another rank will fail"
    return Diagnostic("fails-if-run", message, location, help="give Squeeze its axes, or fix the input shapes")


class _Path:
    """One way through a block's nodes, and the primitives written for it."""

    def __init__(self, lowering: Lowering, source: _Source, written: Block, depth: int) -> None:
        self.lowering, self.source, self.written, self.depth = lowering, source, written, depth
        self.fork: _Fork | None = None

    @property
    def error(self) -> Diagnostic | None:
        return next((found for found in self.lowering.findings.diagnostics if found.severity is Severity.ERROR), None)

    def step(self, position: int) -> None:
        node = self.source.block.operations[position]
        if self.fork is None or set(node.reads()).isdisjoint(self.fork.live):
            try:
                return self.lowering.lower_node(node, self.source.opsets)
            except RanksDifferError as divergence:
                if self.depth == _MAX_DEPTH:
                    self.lowering.warn(_one_rank_only(divergence.location, _TOO_MANY))
                    self.lowering.graph.location = divergence.location
                    require(divergence.holds, _NOT_FOLLOWED)
                    assume(divergence.holds, True)
                    return self.step(position)
                self.fork = self.fork or self._open(divergence)
        for side, truth in zip(self.fork.sides, (True, False), strict=True):
            with self.lowering.graph.nested(side.written):
                assume(self.fork.holds, truth)
                side.step(position)
        last_use = self.source.last_use
        self.fork.live = [value for value in (*self.fork.live, *node.results) if last_use.get(value, 0) > position]
        return self._settle(self.fork)

    def _open(self, divergence: RanksDifferError) -> _Fork:
        def side() -> _Path:
            return _Path(self.lowering.aside(), self.source, Block(), self.depth + 1)

        return _Fork(divergence.location, divergence.holds, (side(), side()), [])

    def join_outputs(self) -> None:
        if (fork := self.fork) is None:
            return
        for side in fork.sides:
            with self.lowering.graph.nested(side.written):
                side.join_outputs()
        self._settle(fork, are_outputs=True)
        self.join_outputs()

    def _settle(self, fork: _Fork, *, are_outputs: bool = False) -> None:
        if_true, if_false = fork.sides
        if if_true.error is not None and if_false.error is not None:
            with self.closing(fork):
                self.lowering.findings.error(if_true.lowering.findings.outcome, if_true.error)
        elif error := if_true.error or if_false.error:
            fault = f"with the rank that these inputs give, {error.location.describe_node()} fails: {error.message}"
            # A node that only one of the ranks suits is common, and no news. One that we cannot compile is.
            if Outcome.INVALID not in (side.lowering.findings.outcome for side in fork.sides):
                self.lowering.warn(replace(error, code="fails-if-run"))
            self.keep(fork, if_false if if_true.error else if_true, fault)
        elif if_true.fork is None and if_false.fork is None:
            one, other = ([side.lowering.values[value] for value in fork.live] for side in fork.sides)
            if FAILED in one or FAILED in other:
                with self.closing(fork):
                    return
            if are_outputs or ranks_agree(one, other):
                self._pass_on_warnings(*fork.sides)
                with self.closing(fork):
                    join = join_outputs if are_outputs else join_branches
                    joined = join(fork.holds, (if_true.written, one), (if_false.written, other))
                    self.lowering.values.update(zip(fork.live, joined, strict=True))

    def keep(self, fork: _Fork, side: _Path, fault: str) -> None:
        """A run that needs the other side fails with `fault`."""
        kept = {value: side.lowering.values[value] for value in fork.live if value in side.lowering.values}
        self._pass_on_warnings(side)
        with self.closing(fork):
            require(fork.holds if side is fork.sides[0] else 1 - fork.holds, fault)
            assume(fork.holds, side is fork.sides[0])
            self.written.operations += side.written.operations
            self.lowering.values.update(kept)
            self.fork = side.fork

    def _pass_on_warnings(self, *sides: _Path) -> None:
        """A declared shape that suits one rank is not stale for failing to suit the other."""
        for found in (found for side in sides for found in side.lowering.findings.diagnostics):
            if found.code != "stale-declaration":
                self.lowering.warn(found)

    @contextmanager
    def closing(self, fork: _Fork) -> Iterator[_Fork]:
        """Whatever the body does not give a value has failed."""
        self.fork, self.lowering.graph.location = None, fork.location
        self.lowering.values.update(dict.fromkeys(fork.live, FAILED))
        with self.lowering.reporting(fork.location):
            yield fork
