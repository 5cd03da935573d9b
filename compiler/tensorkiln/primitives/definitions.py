"""The primitives, each with the rule that gives its result's type. The builder and the verifier share the rules.

A rule takes the operands' types, then the attributes. A primitive that chooses its own shape or element type takes
its `result` as a proposal to check. Sizes that must agree are equal as expressions: whoever builds the operation
has already proved that, or checked it at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.formats import format_named
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.caching import remembered
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import BOOL, F8E8M0, F32, INT8, INT32, INT64, UINT8, Kind, TensorType
from tensorkiln.primitives.elementwise import COMBINERS, ELEMENTWISE, NUMBER, ORDERED, REDUCERS, Elementwise

Rule = Callable[..., TensorType]
RULES: dict[str, Rule] = {}


def _primitive(name: str) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(name, rule)


def expect(holds: object, message: str) -> None:
    if not holds:
        raise InvalidError("invalid-primitive", message)


def result_type(
    name: str, operands: Sequence[TensorType], attributes: Mapping[str, Any], proposal: TensorType | None
) -> TensorType:
    return RULES[name](*operands, result=proposal, **attributes)


def axis_name(axis: int) -> str:
    """The symbol that stands, in an index map, for the result's index along `axis`."""
    return f"d{axis}"


@remembered
def axis_symbols(shape: Shape) -> Shape:
    return tuple(dims.index_symbol(axis_name(axis), size) for axis, size in enumerate(shape))


@remembered
def apply_map(map: Shape, index: Sequence[Dim]) -> Shape:
    values = {axis_name(axis): coordinate for axis, coordinate in enumerate(index)}
    return tuple(dims.substitute(coordinate, values) for coordinate in map)


def _computes(x: TensorType, kinds: frozenset[Kind]) -> None:
    if x.dtype.kind not in kinds or x.dtype.is_storage_only:
        raise InvalidError("invalid-primitive", f"this arithmetic is not defined on {x.dtype}")


def _elementwise(definition: Elementwise, x: TensorType, *others: TensorType, result: object) -> TensorType:
    expect(len(others) + 1 == definition.arity and all(other == x for other in others), "the operands must be alike")
    _computes(x, definition.kinds)
    return TensorType(BOOL, x.shape) if definition.compares else x


RULES.update({name: partial(_elementwise, definition) for name, definition in ELEMENTWISE.items()})


@_primitive("tk.select")
def _select(condition: TensorType, if_true: TensorType, if_false: TensorType, *, result: object) -> TensorType:
    expect(condition == TensorType(BOOL, if_true.shape) and if_true == if_false, "the operands must be alike")
    return if_true


@_primitive("tk.cast")
def _cast(x: TensorType, *, was_float: bool = False, flushes: bool = False, result: TensorType) -> TensorType:
    """Floats round to nearest even and do not saturate. Floats become integers by truncation, and integers wrap.

    `was_float` marks integer sums that stand for a product which the model wrote in floats. One that `flushes` may give
    zero for a subnormal number.
    """
    expect({x.dtype.kind, result.dtype.kind} <= ORDERED and result.dtype is not F8E8M0, "there is no such conversion")
    return TensorType(result.dtype, x.shape)


@_primitive("tk.bitcast")
def _bitcast(x: TensorType, *, result: TensorType) -> TensorType:
    expect(x.dtype.size == result.dtype.size and BOOL not in (x.dtype, result.dtype), "the sizes must be equal")
    return TensorType(result.dtype, x.shape)


@_primitive("tk.copy")
def _copy(x: TensorType, *, result: object) -> TensorType:
    """`x` in row-major memory of its own."""
    return x


@_primitive("tk.constant")
def _constant(*, value: Elements, result: object) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


@_primitive("tk.layer_constant")
def _layer_constant(*, values: Sequence[Elements], result: object) -> TensorType:
    """In the body of `tk.layers`, a constant that has other elements in each layer."""
    expect(all(value.type == values[0].type for value in values), "the layers' constants must be alike")
    return _constant(value=values[0], result=result)


@_primitive("tk.iota")
def _iota(*, value: Dim, result: TensorType) -> TensorType:
    """Each element is an expression of its own index."""
    return TensorType(INT64, result.shape)


@_primitive("tk.dims")
def _dims(*, values: Shape, result: TensorType) -> TensorType:
    """A small tensor of expressions, such as a shape."""
    expect(result.count == len(values), "there must be a value for each element")
    return TensorType(INT64, result.shape)


@_primitive("tk.empty")
def _empty(*, result: TensorType) -> TensorType:
    """Memory for `tk.insert` to fill."""
    return result


@_primitive("tk.reshape")
def _reshape(x: TensorType, *, result: TensorType) -> TensorType:
    expect(dims.equal(x.count, result.count) != 0, "the number of elements must not change")
    return TensorType(x.dtype, result.shape)


@_primitive("tk.view")
def _view(x: TensorType, *, map: Shape, result: TensorType) -> TensorType:
    """`result[d] = x[map(d)]`: every transposition, broadcast, slice and window."""
    expect(len(map) == x.rank, "the map must have an entry for each axis")
    return TensorType(x.dtype, result.shape)


def _check_indexing(
    x: TensorType, indices: Sequence[TensorType], map: Shape, axes: Sequence[int], shape: Shape
) -> None:
    expect(len(map) == x.rank and len(axes) == len(indices), "the map must have an entry for each axis")
    expect(all(index == TensorType(INT64, shape) for index in indices), "indices must be i64, one for each element")


@_primitive("tk.gather")
def _gather(x: TensorType, *indices: TensorType, map: Shape, axes: Sequence[int], result: object) -> TensorType:
    """A view whose coordinates along `axes` are read from `indices`, and clamped to `x`."""
    _check_indexing(x, indices, map, axes, indices[0].shape)
    return TensorType(x.dtype, indices[0].shape)


@_primitive("tk.scatter")
def _scatter(
    x: TensorType,
    updates: TensorType,
    *indices: TensorType,
    map: Shape,
    axes: Sequence[int],
    combine: str,
    result: object,
) -> TensorType:
    """`x` with `updates` written, in row-major order, where a gather would read them. Any outside are dropped."""
    _check_indexing(x, indices, map, axes, updates.shape)
    expect(x.dtype is updates.dtype and combine in ("replace", *COMBINERS), "the updates must suit the destination")
    return x


@_primitive("tk.pad")
def _pad(x: TensorType, fill: TensorType, *, before: Shape, result: TensorType) -> TensorType:
    """`result[d] = x[d - before]`, or `fill` where that is outside `x`."""
    expect(
        fill == TensorType(x.dtype, ()) and len(before) == x.rank == result.rank, "the padding must suit the operand"
    )
    return TensorType(x.dtype, result.shape)


@_primitive("tk.concat")
def _concat(*parts: TensorType, axis: int, ends: Shape = (), result: object) -> TensorType:
    """`ends` are names for where each part ends along the axis, in place of sums that would be long."""

    def with_size(part: TensorType, size: Dim) -> TensorType:
        return TensorType(part.dtype, (*part.shape[:axis], size, *part.shape[axis + 1 :]))

    expect(len({with_size(part, 0) for part in parts}) == 1, "the parts must agree off the axis")
    expect(len(ends) in (0, len(parts)), "there must be an end for each part")
    return with_size(parts[0], ends[-1] if ends else dims.total(part.shape[axis] for part in parts))


@_primitive("tk.insert")
def _insert(destination: TensorType, part: TensorType, *, offsets: Shape, result: object) -> TensorType:
    """Writes `part` into `destination`, in place. Nothing else may use the destination."""
    expect(destination.dtype is part.dtype and destination.rank == part.rank == len(offsets), "the part must fit")
    return destination


@_primitive("tk.remember")
def _remember(state: TensorType, part: TensorType, *, map: Shape, result: object) -> TensorType:
    """`state[map(d)] = part[d]`, in a session's memory. It is done even if the run reads no more of it."""
    expect(state.dtype is part.dtype and state.rank == len(map), "the part must fit")
    return state


@_primitive("tk.reduce")
def _reduce(x: TensorType, *, combine: str, axes: Sequence[int], result: object) -> TensorType:
    """The reduced axes stay, with size 1."""
    expect(combine in REDUCERS and all(0 <= axis < x.rank for axis in axes), "there is no such reduction")
    _computes(x, REDUCERS[combine].kinds)
    return TensorType(x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


@_primitive("tk.matmul")
def _matmul(a: TensorType, b: TensorType, *, rounds_rows: bool = False, result: object) -> TensorType:
    """`b` has the batch axes of `a`, or none. With `rounds_rows`, the model lets `a` be quantised to bytes."""
    _computes(a, NUMBER)
    expect(a.dtype is b.dtype and b.rank >= 2 and a.shape[-1:] == b.shape[-2:-1], "the inner sizes must agree")
    expect(b.rank == 2 or a.shape[:-2] == b.shape[:-2], "the batch axes must agree")
    return TensorType(a.dtype, (*a.shape[:-1], b.shape[-1]))


def window_count(size: Dim, window: Dim, stride: int, dilation: int) -> Dim:
    """How many places a window has along an axis of `size`, padding included."""
    return (size - dilation * (window - 1) - 1) // stride + 1


@_primitive("tk.conv")
def _conv(
    x: TensorType,
    weights: TensorType,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Shape,
    groups: int,
    zero: int = 0,
    format: str | None = None,
    result: TensorType,
) -> TensorType:
    """Channels last: `x` is (batch, *space, in) and `weights` is (*window, in / groups, out). Outside `x` is zero.

    A depthwise one of floats may take an image of bytes, which count from `zero`. So may one of bytes, in a `format`.
    """
    if format is not None:
        record = format_named(format, x.dtype)
        expect(record and (x.dtype, weights.dtype) == (record.rows, record.weights), "must be in a known format")
        weights = TensorType(INT32, weights.shape)
    is_of_bytes = x.dtype in (INT8, UINT8) and (weights.dtype is F32 or format is not None)
    expect(not is_of_bytes or groups == weights.shape[-1] == x.shape[-1] != 1, "only a depthwise one takes bytes")
    expect(is_of_bytes or not (zero or format), "only bytes have a zero point or a format")
    x = TensorType(weights.dtype, x.shape) if is_of_bytes else x
    _computes(x, NUMBER)
    expect(x.rank - 2 == weights.rank - 2 == len(strides) == len(dilations) == len(before), "the ranks must agree")
    expect(x.dtype is weights.dtype and x.shape[-1] == weights.shape[-2] * groups, "the channels must agree")
    return TensorType(x.dtype, (x.shape[0], *result.shape[1:-1], weights.shape[-1]))


@_primitive("tk.transform")
def _transform(x: TensorType, *direct: TensorType, matrix: Sequence[Sequence[float]], result: object) -> TensorType:
    """A small matrix applied along each of the first two axes, as Winograd's convolution needs.

    `direct` is a flag for each tile, the tiles' inputs and 3x3 weights. A flagged tile gives their convolution instead.
    """
    _computes(x, NUMBER)
    expect(x.rank > 2 and {len(row) for row in matrix} == set(x.shape[:2]), "the matrix must fit")
    if direct:
        depth = direct[-1].shape[2:3]
        shapes = (x.shape[2:-1], (*x.shape[:-1], *depth), (3, 3, *depth, x.shape[-1]))
        expect(direct == tuple(map(TensorType, (BOOL, x.dtype, x.dtype), shapes)), "the direct form must fit")
    return TensorType(x.dtype, (len(matrix), len(matrix), *x.shape[2:]))


@_primitive("tk.contract")
def _contract(
    a: TensorType,
    panels: TensorType,
    *,
    batch_rank: int,
    format: str | None = None,
    skips_zeros: bool = False,
    pairs_up_to: int = 0,
    result: TensorType,
) -> TensorType:
    """A product with packed columns: (*batch, *rows, *depth) by (*batch, panel, *depth, width).

    A `format` whose step takes a group of elements has one more axis of depth last, a group long. In either
    operand each group may instead be one word. With `skips_zeros`, much of `a` is likely to be zero and the panels are
    finite, so those products need not be taken. With `pairs_up_to`, any of its bytes times that number fits 16 bits,
    and most pairs of steps have weights that total no more.
    """
    record = format_named(format, a.dtype)
    if record is not None and record.group > 1 and panels.dtype is record.weight_lane:
        panels = TensorType(record.weights, (*panels.shape, record.group))
    if record is not None and record.by_row is record and record.group > 1 and a.dtype is record.row_lane:
        a = TensorType(record.rows, (*a.shape, record.group))
    if record is None or (a.dtype, panels.dtype) != (record.rows, record.weights):
        raise InvalidError("invalid-primitive", "the element types must be those of a known format")
    expect(0 <= pairs_up_to <= UINT8.highest, "the total of a pair of steps must fit a byte")
    grouped = int(record.group > 1)
    depth = (*panels.shape[batch_rank + 1 : -1 - grouped], *panels.shape[panels.rank - grouped :])
    expect(depth and a.shape[-len(depth) :] == depth, "the depths must agree")
    expect(not grouped or depth[-1] == record.group, "the last axis must be a group long")
    expect(a.shape[:batch_rank] == panels.shape[:batch_rank], "the batch axes must agree")
    return TensorType(record.sums, (*a.shape[: -len(depth)], result.shape[-1]))


@_primitive("tk.block_product")
def _block_product(
    rows: TensorType,
    codes: TensorType,
    row_scales: TensorType,
    row_sums: TensorType,
    scales: TensorType,
    zeros: TensorType | None = None,
    *,
    bits: int,
    blocks_to_a_scale: int,
    format: str,
    result: TensorType,
) -> TensorType:
    """Bytes (*rows, block, size) by codes (panel, word, width, 4), with `scales` and `zeros` (panel, block, width).

    A word's lowest fields meet four bytes of the row, its next fields the next four, and so on. Without `zeros`, the
    rows' sums are what to add to each block's product.
    """
    *leading, blocks, size = rows.shape
    panels, words, width, _ = codes.static_shape
    record, by_block = format_named(format, rows.dtype), (*leading, blocks, 1)
    expect(record is not None and record.rows.size == 1 and bits in (2, 4, 8), "there is no such format")
    expect(rows.dtype is INT8 and size in (16, 32), "the rows must be blocks of 16 or 32 bytes")
    expect((row_scales, row_sums) == (TensorType(F32, by_block), TensorType(INT32, by_block)), "each block needs both")
    expect(
        codes == TensorType(UINT8, (panels, blocks * size * bits // 32, width, 4)) and words, "the depths must agree"
    )
    shape = (panels, dims.ceildiv(blocks, max(blocks_to_a_scale, 1)), width)
    expect(scales.dtype.is_float and scales.shape == shape and blocks_to_a_scale > 0, "the scales must suit the codes")
    expect(zeros in (None, TensorType(UINT8, shape)), "the zero points must suit the scales")
    expect(dims.ceildiv(result.shape[-1], width) == panels, "the panels must hold the columns")
    return TensorType(F32, (*leading, result.shape[-1]))
