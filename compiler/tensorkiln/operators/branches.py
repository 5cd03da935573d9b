"""If."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block
from tensorkiln.operators.arguments import check_results
from tensorkiln.operators.registry import Node, Subgraph, operator
from tensorkiln.operators.structures.forms import common_form, form_of, put_together, ranks_agree, take_apart
from tensorkiln.primitives import Tensor, branch
from tensorkiln.primitives.graph import active_graph

# The primitives of a branch, and its results.
Side = tuple[Block, list[Any]]


class RanksDifferError(Exception):
    """Asks the lowering of the enclosing graph to follow each way by itself.

    If the condition `is_usual`, the model was written without a thought of the other way. The shapes that it declares
    then say nothing of that one, and it may be left to fail at run time where it cannot be followed.
    """

    def __init__(self, holds: Dim, *, is_usual: bool = False) -> None:
        graph = active_graph()
        self.holds, self.is_usual, self.block, self.location = holds, is_usual, graph.block, graph.location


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
    if_true, if_false = _aside(then_branch), _aside(else_branch)
    if not ranks_agree(if_true[1], if_false[1]):
        raise RanksDifferError(holds)
    return join_branches(holds, if_true, if_false)


def _aside(subgraph: Subgraph) -> Side:
    with active_graph().nested(Block()) as block:
        return block, subgraph()


def join_branches(holds: Dim, if_true: Side, if_false: Side) -> list[Any]:
    forms = [common_form(form_of(one), form_of(other)) for one, other in zip(if_true[1], if_false[1], strict=True)]

    def write(block: Block, results: list[Any]) -> list[Tensor]:
        active_graph().block.operations += block.operations
        return take_apart(forms, results)

    return put_together(forms, iter(branch(holds, partial(write, *if_true), partial(write, *if_false))))
