"""Lowers what follows an If whose branches differ in rank, as exporters write a `squeeze` of a dynamic axis.

A tensor's rank is static, so the nodes that depend on such an If are lowered once for each branch, until the ranks
agree again. A side on which one of them is in error is dropped, and a run that needs it fails with that error.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

from tensorkiln.diagnostics import Diagnostic, Findings, Location, Severity, UnsupportedError
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.operators.branches import RanksDifferError, assume, join_branches
from tensorkiln.operators.structures.forms import ranks_agree
from tensorkiln.primitives import require
from tensorkiln.primitives.graph import Graph

FAILED = object()
# Each fork that opens inside another doubles the work.
_MAX_DEPTH = 4
_NEVER_AGREE = "no later node makes them agree"


class Lowering(Protocol):
    graph: Graph
    findings: Findings
    values: MutableMapping[Value, Any]

    def lower_node(self, node: Operation, opsets: Mapping[str, int]) -> None: ...

    def reporting(self, location: Location) -> AbstractContextManager[None]: ...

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
    path = _Path(lowering, _Source(block, opsets), lowering.graph.block, 0)
    for position in range(len(block.operations) - 1):
        path.step(position)
    if path.fork is None:
        return
    with path.closing(path.fork) as fork:
        # The nodes after a subgraph may yet make the ranks agree.
        raise _unsettled(_NEVER_AGREE) if block.terminator.name == "func.return" else RanksDifferError(fork.holds)


def _unsettled(reason: str) -> UnsupportedError:
    help = "declare the rank of the outputs, or fix the input shapes"
    return UnsupportedError("dynamic-rank", f"the branches give different ranks, and {reason}", help=help)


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
                if divergence.block is not self.written:
                    # The condition is computed under another branch or in a loop, where it must be settled.
                    self.lowering.values.update(dict.fromkeys(node.results, FAILED))
                    with self.lowering.reporting(divergence.location):
                        raise _unsettled(_NEVER_AGREE) from None
                    return None
                self.fork = self.fork or _Fork(divergence.location, divergence.holds, (self._side(), self._side()), [])
        if self.depth == _MAX_DEPTH:
            self.fork.live += node.results
            with self.closing(self.fork):
                raise _unsettled(f"so do those of {_MAX_DEPTH} Ifs before it")
            return None
        for side, truth in zip(self.fork.sides, (True, False), strict=True):
            with self.lowering.graph.nested(side.written):
                assume(self.fork.holds, truth)
                side.step(position)
        last_use = self.source.last_use
        self.fork.live = [value for value in (*self.fork.live, *node.results) if last_use.get(value, 0) > position]
        return self._settle(self.fork)

    def _side(self) -> _Path:
        return _Path(self.lowering.aside(), self.source, Block(), self.depth + 1)

    def _settle(self, fork: _Fork) -> None:
        if_true, if_false = fork.sides
        if if_true.error is not None and if_false.error is not None:
            with self.closing(fork):
                self.lowering.findings.error(if_true.lowering.findings.outcome, if_true.error)
        elif error := if_true.error or if_false.error:
            self._keep(fork, if_false if if_true.error else if_true, error)
        elif if_true.fork is None and if_false.fork is None:
            one, other = ([side.lowering.values[value] for value in fork.live] for side in fork.sides)
            if FAILED in one or FAILED in other:
                with self.closing(fork):
                    return
            if ranks_agree(one, other):
                with self.closing(fork):
                    joined = join_branches(fork.holds, (if_true.written, one), (if_false.written, other))
                    self.lowering.values.update(zip(fork.live, joined, strict=True))

    def _keep(self, fork: _Fork, side: _Path, error: Diagnostic) -> None:
        kept = {value: side.lowering.values[value] for value in fork.live if value in side.lowering.values}
        with self.closing(fork):
            fault = (
                f"after the branch that the condition picks, {error.location.describe_node()} fails: {error.message}"
            )
            require(fork.holds if side is fork.sides[0] else 1 - fork.holds, fault)
            assume(fork.holds, side is fork.sides[0])
            self.written.operations += side.written.operations
            self.lowering.values.update(kept)
            self.fork = side.fork

    @contextmanager
    def closing(self, fork: _Fork) -> Iterator[_Fork]:
        """Whatever the body does not give a value has failed."""
        self.fork, self.lowering.graph.location = None, fork.location
        self.lowering.values.update(dict.fromkeys(fork.live, FAILED))
        with self.lowering.reporting(fork.location):
            yield fork
