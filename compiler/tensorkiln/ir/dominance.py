"""Dominance between the blocks of a region, by the iterative method of Cooper, Harvey and Kennedy."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir.operations import Block


def dominator_tree(entry: Block) -> dict[Block, list[Block]]:
    """For each block that `entry` reaches, the blocks that it immediately dominates."""
    order = _postorder(entry)
    number = {block: position for position, block in enumerate(order)}
    predecessors: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for successor in _successors(block):
            predecessors[successor].append(block)

    dominator, changed = {entry: entry}, True
    while changed:
        changed = False
        for block in reversed(order[:-1]):
            nearest, *others = (predecessor for predecessor in predecessors[block] if predecessor in dominator)
            for other in others:
                while other is not nearest:
                    if number[other] < number[nearest]:
                        other = dominator[other]
                    else:
                        nearest = dominator[nearest]
            changed |= dominator.get(block) is not nearest
            dominator[block] = nearest

    tree: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order[:-1]:
        tree[dominator[block]].append(block)
    return tree


def _successors(block: Block) -> Sequence[Block]:
    return block.terminator.successors if block.operations else ()


def _postorder(entry: Block) -> list[Block]:
    order, seen, stack = [], {entry}, [(entry, iter(_successors(entry)))]
    while stack:
        successor = next((block for block in stack[-1][1] if block not in seen), None)
        if successor is None:
            order.append(stack.pop()[0])
        else:
            seen.add(successor)
            stack.append((successor, iter(_successors(successor))))
    return order
