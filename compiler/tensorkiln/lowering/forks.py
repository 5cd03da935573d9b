"""Lowers what follows a rank that depends on the run: a Squeeze without axes, or an If whose branches differ.

A tensor's rank is static, so the nodes that depend on it are lowered once for each way, until the ranks agree again or
the outputs are reached. A side on which one is in error is dropped, and a run that needs it fails with that error.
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
_NEVER_AGREE = "no later node makes them agree"
_NOT_FOLLOWED = "these sizes give it another rank than the model was compiled for: give Squeeze its axes"


class Lowering(Protocol):
    graph: Graph
    findings: Findings
    values: MutableMapping[Value, Any]

    def lower_node(self, node: Operation, opsets: Mapping[str, int]) -> None: ...

    def reporting(self, location: Location) -> AbstractContextManager[None]: ...

    def aside(self, *, forgives: bool) -> Self:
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
    is_usual: bool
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
    while path.fork is not None and path.fork.is_usual:
        path.keep(path.fork, path.fork.sides[0], _NOT_FOLLOWED)
    if path.fork is not None:
        with path.closing(path.fork) as fork:
            # The nodes after a subgraph may yet make the ranks agree.
            raise RanksDifferError(fork.holds)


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
                if divergence.is_usual and self.depth == _MAX_DEPTH:
                    require(divergence.holds, _NOT_FOLLOWED)
                    assume(divergence.holds, True)
                    return self.step(position)
                self.fork = self.fork or self._open(divergence)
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

    def _open(self, divergence: RanksDifferError) -> _Fork:
        def side() -> _Path:
            return _Path(self.lowering.aside(forgives=divergence.is_usual), self.source, Block(), self.depth + 1)

        return _Fork(divergence.location, divergence.holds, divergence.is_usual, (side(), side()), [])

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
            way = (
                "with the rank that these sizes give" if fork.is_usual else "after the branch that the condition picks"
            )
            fault = f"{way}, {error.location.describe_node()} fails: {error.message}"
            self.keep(fork, if_false if if_true.error else if_true, fault)
        elif if_true.fork is None and if_false.fork is None:
            one, other = ([side.lowering.values[value] for value in fork.live] for side in fork.sides)
            if FAILED in one or FAILED in other:
                with self.closing(fork):
                    return
            if are_outputs or ranks_agree(one, other):
                with self.closing(fork):
                    join = join_outputs if are_outputs else join_branches
                    joined = join(fork.holds, (if_true.written, one), (if_false.written, other))
                    self.lowering.values.update(zip(fork.live, joined, strict=True))

    def keep(self, fork: _Fork, side: _Path, fault: str) -> None:
        """A run that needs the other side fails with `fault`."""
        kept = {value: side.lowering.values[value] for value in fork.live if value in side.lowering.values}
        with self.closing(fork):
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
