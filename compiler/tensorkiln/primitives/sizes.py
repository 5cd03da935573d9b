"""Facts about sizes: proved now where they can be, and otherwise checked at run time."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.caching import remembered
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.namesakes import as_declared, broadcast_size, note_namesake

# A size with a longer expression gets a name, so that a deep model's shapes stay short.
_MAX_TEXT = 120
# A name would hide a bound. One that is small may be the length of a list of sizes, and so tell a rank.
_MAX_KEPT_BOUND = 32
_WORD = re.compile(r"(?<!\w)'[^']*'|\w+")

MessagePart = str | Dim | Sequence[Dim]


def require(condition: Dim, *message: MessagePart, code: str = "shape-mismatch", help: str | None = None) -> None:
    """Reject the model if `condition` is 0, and fail the run if it turns out to be. Sizes and shapes print as such."""
    parts: list[str | Dim] = []
    for part in message if condition != 1 else ():
        if isinstance(part, str | int | Expr):
            parts.append(part)
        else:
            parts += ["[", *[piece for size in part for piece in (", ", size)][1:], "]"]
    if condition == 0:
        raise InvalidError(code, "".join(x if isinstance(x, str) else spelled(x) for x in parts), help=help)
    graph = active_graph()
    if isinstance(condition, Expr) and not graph.recall(("required", condition)):
        graph.remember(("required", condition), True)
        texts = tuple(part if isinstance(part, Expr) else str(part) for part in parts)
        graph.effect("tk.require", (), condition=condition, message=texts)


def spelled(size: Dim) -> str:
    """A size for a message. One that the model has no name for is `?`."""
    size, names = as_declared(size), active_graph().axis_names
    is_named = all(name in names for name in dims.symbols_of(size))
    return _WORD.sub(lambda word: names.get(word[0], word[0]), str(size)) if is_named else "?"


def without_symbols(message: str) -> str:
    """For a message that was put together from sizes as they print. What it quotes is the user's own."""
    graph = active_graph()
    return _WORD.sub(lambda word: spelled(dims.symbol(word[0])) if word[0] in graph.symbols else word[0], message)


def as_size(dim: Dim, what: str = "a size") -> Dim:
    """`dim`, checked not to be negative, in a form that may stand in a shape."""
    if 0 <= dim <= dims.MAX_SIZE if isinstance(dim, int) else len(str(dim)) <= _MAX_TEXT and dims.never_negative(dim):
        return dim
    require(dims.at_most(0, dim), f"{what} is ", dim, ", which is negative")
    require(dims.at_most(dim, dims.MAX_SIZE), f"{what} is ", dim, ", which no memory can hold")
    most = dims.bounds(dim)[1]
    return dims.minimum(_named(dim), most) if 0 <= most <= _MAX_KEPT_BOUND else _named(dim)


def _named(dim: Dim) -> Dim:
    graph = active_graph()
    if graph.recall(("named", dim)) is None:
        name = graph.fresh_symbol()
        graph.remember(("named", dim), name)
        note_namesake(name, dim)
        graph.effect("tk.define", (), binds=(name,), value=dim)
    named: Dim = graph.recall(("named", dim))
    return named


def named_ends(sizes: Sequence[Dim]) -> Shape | None:
    """The running totals, each under a name, if their sum is too long to be written out wherever one is needed."""
    if len(str(dims.total(sizes))) <= _MAX_TEXT:
        return None
    ends = [sizes[0]]
    for size in sizes[1:]:
        ends.append(end if isinstance(end := ends[-1] + size, int) else _named(end))
    require(dims.at_most(ends[-2] + sizes[-1], dims.MAX_SIZE), "a size is ", ends[-1], ", which no memory can hold")
    return tuple(ends)


def as_shape(sizes: Sequence[Dim]) -> Shape:
    return tuple(map(as_size, sizes))


def same_size(left: Dim, right: Dim, *message: MessagePart) -> Dim:
    """Require two sizes to be equal, and give the simpler."""
    require(dims.equal(left, right), *message)
    return right if isinstance(right, int) else left


def broadcast_shapes(*shapes: Shape, leading: Shape = ()) -> Shape:
    """NumPy's rule. A size that is not known may turn out to be 1, and broadcast."""
    if all(shape in (shapes[0], ()) for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    listed = [piece for shape in shapes for piece in (" and ", shape)][1:]
    result = []
    for lead, *sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in (leading, *shapes)), strict=True):
        result.append(broadcast_size(sizes, lead))
        for size in sizes:
            require(fits(size, result[-1]), "the shapes ", *listed, " do not broadcast")
    return tuple(result)


@remembered
def fits(size: Dim, target: Dim) -> Dim:
    """The condition that an axis of `size` broadcasts to one of `target`."""
    return dims.either(dims.equal(size, target), dims.equal(size, 1))


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidError("axis-out-of-range", f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank
