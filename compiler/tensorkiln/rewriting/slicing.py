"""Computes a tensor a box at a time, each from boxes of the tensors that it is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import TypeAlias

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.types import BF16, TensorType
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.definitions import apply_map, axis_name, axis_symbols
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.tensor import emit, emit_like
from tensorkiln.rewriting.walk import Rule

# A start and a size for each axis.
Box: TypeAlias = tuple[tuple[Dim, Dim], ...]


def whole(shape: Shape) -> Box:
    return tuple((0, size) for size in shape)


def _sizes(box: Box) -> Shape:
    return tuple(size for _, size in box)


def _inside(start: Dim, size: Dim, extent: Dim) -> tuple[Dim, Dim]:
    """A range moved to lie within `extent`. Its size stays the same for every tile, which keeps the kernels static."""
    size = dims.minimum(size, extent)
    return dims.clamp(start, 0, extent - size), size


def named(value: Dim) -> Dim:
    if isinstance(value, int):
        return value
    name = active_graph().fresh_symbol()
    active_graph().effect(tk.Define.NAME, (), binds=(name,), value=value)
    return name


def _name_sizes_outside(body: Block, task: Dim) -> None:
    """Scratch memory is reserved before any tile runs, so sizes that all tiles share must have their names by then."""
    varying = dims.symbols_of(task)
    for define in [operation for operation in body.operations if isinstance(operation, tk.Define)]:
        if varying.isdisjoint(dims.symbols_of(define.value)):
            body.operations.remove(define)
            # Where there are no tiles, nothing has checked that it is not negative.
            define.value = dims.maximum(define.value, 0)
            active_graph().append(define)
        else:
            varying |= dims.symbols_of(*define.binds)


def in_tiles(
    region: Sequence[Operation],
    sizes: Shape,
    order: Sequence[int],
    then: Rule[Operation] | None = None,
    shape: Shape = (),
) -> Tensor:
    """The region's last result, in tiles of `sizes` along its first axes, laid out in memory in `order`.

    `then` may replace each operation that was cut down to a tile. Tiles go past the result to fill `shape`.
    """
    type, sizes = tensor_type(region[-1].result), tuple(map(named, sizes))
    type = TensorType(type.dtype, shape or type.shape)
    counts = [dims.ceildiv(extent, dims.maximum(size, 1)) for extent, size in zip(type.shape, sizes, strict=False)]

    def tile(task: Dim, filled: Tensor) -> Tensor:
        # The last tile steps back to be as large as the others. What it then writes twice is the same both times.
        starts = [
            0 if count == 1 else named(at if size == 1 else dims.minimum(at * size, extent - size))
            for at, count, size, extent in zip(
                dims.unflatten_index(task, counts), counts, sizes, type.shape, strict=False
            )
        ]
        box = (*zip(starts, sizes, strict=True), *whole(type.shape[len(sizes) :]))
        piece = Slicer(set(region), then)(region[-1].result, box).transpose(order)
        return emit(tk.Insert, [filled, piece], offsets=tuple(box[at][0] for at in order))

    ordered = TensorType(type.dtype, tuple(type.shape[at] for at in order))
    return tiles_over(ordered, dims.product(counts), tile).transpose([order.index(at) for at in range(type.rank)])


def tiles_over(type: TensorType, tasks: Dim, tile: Callable[[Dim, Tensor], Tensor], **work: Dim) -> Tensor:
    """A tensor into which `tile(task, tensor)` inserts each task's part. `work` has attributes of `tk.tiles`."""
    graph = active_graph()
    filled, task = graph.append(Operation(tk.Empty.NAME, (), [type], graph.location)), graph.fresh_symbol()
    with graph.nested(Block()) as body:
        graph.effect(tk.Yield.NAME, [tile(task, Tensor(filled.result)).value])
    _name_sizes_outside(body, task)
    attributes = {"tasks": tasks, "task": task} | work
    return Tensor(
        graph.append(
            Operation(tk.Tiles.NAME, filled.results, [type], graph.location, attributes, [Region(body)])
        ).result
    )


class Slicer:
    """Operations in `region` are computed again for the box. Any other tensor is looked at through a view."""

    def __init__(self, region: Set[Operation], then: Rule[Operation] | None) -> None:
        self._then = then
        self._region = region
        self._done: dict[tuple[Value, Box], Tensor] = {}

    def __call__(self, value: Value, box: Box) -> Tensor:
        if (value, box) not in self._done:
            operation, piece = value.producer, None
            if operation is not None and operation in self._region:
                outer, active_graph().location = active_graph().location, operation.location
                piece = _cut(self, operation, box)
                if self._then and piece is not None and (cut := piece.value.producer):
                    replacement = self._then(cut, [Tensor(operand) for operand in cut.operands])
                    piece = piece if replacement is None else replacement
                active_graph().location = outer
            if piece is None:
                piece = Tensor(value).at(
                    _sizes(box), lambda index: [at + start for at, (start, _) in zip(index, box, strict=True)]
                )
            self._done[value, box] = piece
        return self._done[value, box]


def _again(operation: Operation, operands: list[Tensor], box: Box, **changes: object) -> Tensor:
    return emit_like(operation, operands, _sizes(box), **changes)


def _reduce(cut: Slicer, operation: tk.Reduce, box: Box) -> Tensor | None:
    (x,), axes = operation.operands, operation.axes
    source = tuple((0, size) if axis in axes else box[axis] for axis, size in enumerate(views.shape_of(x)))
    return _again(operation, [cut(x, source)], box)


def _view(cut: Slicer, operation: Operation, box: Box) -> Tensor | None:
    shape = views.shape_of(operation.result)
    map = views.source_index(operation, axis_symbols(shape))
    strides = [dims.stride_along(entry, axis_name(axis)) for entry in map for axis in range(len(shape))]
    if not all(isinstance(stride, int) and stride >= 0 for stride in strides):
        return None
    starts, origin = apply_map(map, [start for start, _ in box]), apply_map(map, [0] * len(box))
    reaches = apply_map(map, [size - 1 for _, size in box])
    source = tuple((start, reach - first + 1) for start, reach, first in zip(starts, reaches, origin, strict=True))
    if not all(dims.never_negative(size) for _, size in source):
        return None
    extents = views.shape_of(operation.operands[0])
    if map and shape and box[-1] == (0, shape[-1]) and map[-1] - origin[-1] == axis_symbols(shape)[-1]:
        # Slices of the same rows are all taken from one computation of those rows.
        source, origin = (*source[:-1], (0, extents[-1])), (*origin[:-1], 0)
    piece = cut(operation.operands[0], source)
    return piece.at(
        _sizes(box), lambda index: [at - first for at, first in zip(apply_map(map, index), origin, strict=True)]
    )


def _contract(cut: Slicer, operation: tk.Contract, box: Box) -> Tensor | None:
    (a, panels), batch_rank = operation.operands, operation.batch_rank
    if box[-1] != (0, views.shape_of(operation.result)[-1]):
        return None
    rows = cut(a, box[:-1] + whole(views.shape_of(a)[len(box) - 1 :]))
    return _again(operation, [rows, cut(panels, box[:batch_rank] + whole(views.shape_of(panels)[batch_rank:]))], box)


def _conv(cut: Slicer, operation: tk.Conv, box: Box) -> Tensor | None:
    x, weights = operation.operands
    shape, result = views.shape_of(x), views.shape_of(operation.result)
    if box[-1:] != whole(result[-1:]):
        return None
    source, before = [box[0], *whole(shape[1:])], list(operation.before)
    for axis, (start, size) in enumerate(box[1:-1]):
        if (start, size) == (0, result[axis + 1]) and axis == len(box) - 3:
            continue
        stride, reach = operation.strides[axis], (views.shape_of(weights)[axis] - 1) * operation.dilations[axis]
        wanted = start * stride - before[axis]
        source[axis + 1] = _inside(wanted, (size - 1) * stride + reach + 1, shape[axis + 1])
        before[axis] = source[axis + 1][0] - wanted
    return _again(operation, [cut(x, tuple(source)), Tensor(weights)], box, before=tuple(before))


def _cut(cut: Slicer, operation: Operation, box: Box) -> Tensor | None:
    match operation:
        case tk.Reduce():
            return _reduce(cut, operation, box)
        case tk.Pad() if box[-1] != (0, views.shape_of(operation.result)[-1]):
            return None
        case tk.Pad():
            x, fill = operation.operands
            return _again(operation, [cut(x, (*box[:-1], (0, views.shape_of(x)[-1]))), Tensor(fill)], box)
        case tk.Alias():
            return _view(cut, operation, box)
        case tk.Contract():
            return _contract(cut, operation, box)
        case tk.Conv():
            return _conv(cut, operation, box)
    return _again(operation, [cut(operand, box) for operand in operation.operands], box)


def is_sliceable(operation: Operation) -> bool:
    if isinstance(operation, tk.Pad):
        # As the rows of a product are, to a whole group.
        before, after = (views.shape_of(x)[:-1] for x in (operation.operands[0], operation.result))
        return before == after and tensor_type(operation.result).dtype is BF16 and set(operation.before) == {0}
    return isinstance(operation, (tk.Pointwise, tk.Reduce, tk.Alias, tk.Contract, tk.Conv))
