"""Input axes that a model gives one name. They usually agree, but need not, and so each has a symbol of its own.

Two rules keep the sizes of a network's main stream as simple as one symbol would. Each refuses a run only if sizes of
one name differ, and in a way that no sound model relies on.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.ir.operations import Value
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.graph import active_graph

# So many sizes of one name may each turn out to be the one that the others broadcast to.
MAX_STRETCHING = 4
_MAX_SEARCH = 64


def as_declared(size: Dim) -> Dim:
    """What a size is if the axes of each name agree."""
    return dims.substitute(size, active_graph().namesakes)


def are_namesakes(one: Dim, other: Dim) -> bool:
    return isinstance(one, Expr) and one != other and as_declared(one) == as_declared(other)


def note_namesake(symbol: Dim, *sizes: Dim) -> None:
    """The symbol stands for one of these sizes."""
    if active_graph().namesakes and len(declared := set(map(as_declared, sizes))) == 1:
        active_graph().namesakes[str(symbol)] = declared.pop()


def broadcast_size(sizes: Sequence[Dim], leading: Dim = 1) -> Dim:
    """As `dims.broadcast`, but the `leading` size is not stretched to a namesake, nor one that often has been."""
    size = dims.broadcast(*sizes)
    if len(_choices(size)) > 1 and active_graph().namesakes:
        widest = max(sizes, key=lambda each: len(_choices(each))) if len(_choices(size)) > MAX_STRETCHING else 1
        return next((kept for kept in (leading, widest) if are_namesakes(kept, size)), size)
    return size


def _choices(size: Dim) -> Shape:
    atom = size.atom if isinstance(size, Expr) else None
    return atom.arguments if atom is not None and atom.kind == "broadcast" else (size,)


def leading_shape(operands: Sequence[Value]) -> Shape:
    """That of attention's scores, beside which the others are masks. Stretched, they would not fuse."""
    if not active_graph().namesakes:
        return ()
    shapes = list(map(views.shape_of, operands))
    axes = [sum(size != 1 for size in shape) for shape in shapes]
    widest = axes.index(max(axes))
    return shapes[widest] if len(axes) > 1 == axes.count(max(axes)) and _are_scores(operands[widest]) else ()


def _are_scores(value: Value) -> bool:
    """Whether it is little more than a batch of products of two computed matrices."""
    pending = [value]
    for producer in (pending.pop(0).producer for _ in range(_MAX_SEARCH) if pending):
        if isinstance(producer, tk.Matmul) and len(views.shape_of(producer.weights)) > 2:
            return views.shape_of(producer.result)[-1] == views.shape_of(value)[-1] != 1 and is_mixed(producer.rows)
        pending += producer.operands if isinstance(producer, (tk.Pointwise, tk.Alias)) else ()
    return False


def is_mixed(value: Value) -> bool:
    """Whether a product lies shortly before it. A step at a time, so that the order of operands does not matter."""
    producers = {value.producer}
    for _ in range(_MAX_SEARCH):
        found = [producer for producer in producers if producer is not None]
        if any(producer.regions or isinstance(producer, (tk.Product, tk.Attention)) for producer in found):
            return True
        if not 0 < len(found) <= _MAX_SEARCH:
            break
        producers = {operand.producer for producer in found for operand in producer.operands}
    return False


def matched_to(sizes: Sequence[Dim], shape: Shape) -> tuple[Shape, dict[Dim, Dim]]:
    """`sizes` in the terms of `shape` where they are its namesakes, and the pairs that must then be equal."""
    own = [*shape, *(Expr({(atom,): 1}) for size in shape for term in dims.terms_of(size) for atom in term)]
    pairs: dict[Dim, Dim] = {}

    def matched(size: Dim) -> Dim:
        found = set() if size in own else {each for each in own if are_namesakes(size, each)}
        # A name that several of the axes have, as when all are called "dynamic", does not tell which is meant.
        return pairs.setdefault(size, found.pop()) if len(found) == 1 and found.isdisjoint(sizes) else size

    def by_atom(size: Dim) -> Dim:
        return size if size in own else dims.map_atoms(size, lambda atom: matched(Expr({(atom,): 1})))

    return tuple(by_atom(matched(size)) for size in sizes), pairs
