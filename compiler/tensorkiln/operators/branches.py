"""If."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block
from tensorkiln.operators.arguments import check_results
from tensorkiln.operators.registry import Fault, Node, Subgraph, operator
from tensorkiln.operators.structures.forms import common_form, form_of, put_together, ranks_agree, take_apart
from tensorkiln.primitives import Tensor, branch
from tensorkiln.primitives.graph import active_graph

# The primitives of a branch, and its results.
Side = tuple[Block, list[Any]]


class RanksDifferError(Exception):
    """Asks the lowering of the enclosing graph to follow each way by itself.

    Where only one way can be followed, it is that in which the condition holds.
    """

    def __init__(self, holds: Dim) -> None:
        self.holds, self.location = holds, active_graph().location


def assume(holds: Dim, truth: bool) -> None:
    """For the rest of the block being written, an If on this condition takes one branch."""
    active_graph().remember(("assumed", holds), truth)


def assumed(holds: Dim) -> bool | None:
    """The truth of a condition, if it is known here."""
    truth: bool | None = bool(holds) if isinstance(holds, int) else active_graph().recall(("assumed", holds))
    return truth


@operator("If", widens=False)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, node: Node) -> list[Any]:
    """Only the live branch of a known condition is compiled.

    If the branches differ in rank, what depends on them is compiled for each until the ranks agree again.
    """
    check_results(then_branch, "then_branch", len(node.wanted))
    check_results(else_branch, "else_branch", len(node.wanted))
    holds = condition.dim()
    if (truth := assumed(holds)) is not None:
        return then_branch() if truth else else_branch()
    # How the results leave depends on both sides, so each is written aside first.
    if_true, if_false = (side.attempt(partial(_aside, side)) for side in (then_branch, else_branch))
    if isinstance(if_true, Fault):
        if isinstance(if_false, Fault):
            if_true.reject(if_false)
        return _only(if_false, if_true, holds, False)
    if isinstance(if_false, Fault):
        return _only(if_true, if_false, holds, True)
    if not ranks_agree(if_true[1], if_false[1]):
        raise RanksDifferError(holds)
    return join_branches(holds, if_true, if_false)


def _only(sound: Side, other: Fault, holds: Dim, truth: bool) -> list[Any]:
    other.unless(holds if truth else 1 - holds)
    assume(holds, truth)
    active_graph().block.operations += sound[0].operations
    return sound[1]


def _aside(subgraph: Subgraph) -> Side:
    with active_graph().nested(Block()) as block:
        return block, subgraph()


def join_branches(holds: Dim, if_true: Side, if_false: Side) -> list[Any]:
    forms = [common_form(form_of(one), form_of(other)) for one, other in zip(if_true[1], if_false[1], strict=True)]

    def write(block: Block, results: list[Any]) -> list[Tensor]:
        active_graph().block.operations += block.operations
        return take_apart(forms, results)

    return put_together(forms, iter(branch(holds, partial(write, *if_true), partial(write, *if_false))))
