"""The primitives in NumPy. It folds constants and blames passes, and is never part of an artifact."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorkiln.formats import format_named
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dim_arrays import evaluate_dim
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.ir.types import BOOL, INT32, INT64, UINT8, DType, Kind, TensorType
from tensorkiln.primitives.definitions import axis_name
from tensorkiln.primitives.elementwise import COMBINERS, ELEMENTWISE, REDUCERS

_EVALUATORS: dict[str, Callable[..., Any]] = {name: row.evaluate for name, row in ELEMENTWISE.items()}
_EVALUATORS.update({"tk.select": np.where, "tk.copy": partial(np.array, order="C")})
_TAKES_RESULT: set[str] = set()


def can_evaluate(name: str) -> bool:
    return name in _EVALUATORS


def evaluate(name: str, operands: Sequence[Array], attributes: Mapping[str, Any], result: TensorType) -> Array:
    """The value of a primitive whose types and attributes hold no symbols but those of its own axes."""
    with np.errstate(all="ignore"):
        if name in _TAKES_RESULT:
            return np.asarray(_EVALUATORS[name](*operands, result=result, **attributes))
        return np.asarray(_EVALUATORS[name](*operands), result.dtype.numpy)


def specialise(attribute: Any, sizes: Mapping[str, Dim]) -> Any:
    """An attribute or a tensor type, with values for its symbols."""
    if not sizes:
        return attribute
    if isinstance(attribute, TensorType):
        return TensorType(attribute.dtype, specialise(attribute.shape, sizes))
    if isinstance(attribute, tuple):
        return tuple(specialise(item, sizes) for item in attribute)
    return dims.substitute(attribute, sizes) if isinstance(attribute, Expr) else attribute


def evaluates(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    _TAKES_RESULT.add(name)
    return lambda function: _EVALUATORS.setdefault(name, function)


def _coordinates(map: Shape, shape: tuple[int, ...]) -> list[Array]:
    grid = {axis_name(axis): index for axis, index in enumerate(np.indices(shape, np.int64, sparse=True))}
    return [np.broadcast_to(evaluate_dim(coordinate, grid), shape) for coordinate in map]


def _at(x: Array, index: Sequence[Any]) -> Any:
    """Indexing that gives an array even at rank 0."""
    with_rest: Any = (*index, ...)
    return x[with_rest]


@evaluates("tk.constant")
def _constant(*, value: Elements, result: TensorType) -> Array:
    return value.read()


@evaluates("tk.iota")
def _iota(*, value: Dim, result: TensorType) -> Array:
    return _coordinates((value,), result.static_shape)[0].astype(np.int64)


@evaluates("tk.dims")
def _dims(*, values: Shape, result: TensorType) -> Array:
    return np.array(values, np.int64).reshape(result.static_shape)


@evaluates("tk.empty")
def _empty(*, result: TensorType) -> Array:
    return np.zeros(result.static_shape, result.dtype.numpy)


@evaluates("tk.cast")
def _cast(x: Array, *, was_float: bool = False, flushes: bool = False, result: TensorType) -> Array:
    return _convert(x, result.dtype)


def _convert(x: Array, dtype: DType) -> Array:
    if x.dtype.kind not in "biuf" or x.dtype.itemsize < 4:
        x = x.astype(np.int32 if "int" in x.dtype.name or x.dtype == BOOL.numpy else np.float32)
    if dtype.is_float and dtype.is_storage_only:
        return _round_to_odd(x.astype(np.float64)).astype(dtype.numpy)
    if dtype.is_integer and x.dtype.kind == "f" and dtype.bits < 64:
        x = x.astype(INT32.numpy if dtype.bits < 32 + (dtype.kind is Kind.SIGNED) else INT64.numpy)
    if dtype.is_integer and dtype.is_storage_only:
        return np.asarray(x.astype(UINT8.numpy) & (1 << dtype.bits) - 1).view(dtype.numpy)
    return x.astype(dtype.numpy)


def _round_to_odd(x: Array) -> Array:
    nearest = x.astype(np.float32)
    truncated = nearest.view(np.int32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(truncated | (nearest != x), np.int32).view(np.float32)


@evaluates("tk.bitcast")
def _bitcast(x: Array, *, result: TensorType) -> Array:
    return x.view(result.dtype.numpy)


@evaluates("tk.reshape")
def _reshape(x: Array, *, result: TensorType) -> Array:
    return x.reshape(result.static_shape)


@evaluates("tk.view")
def _view(x: Array, *, map: Shape, result: TensorType) -> Any:
    shape = result.static_shape
    if result.count == 0:
        return np.empty(shape, x.dtype)
    position = sum(coordinate * stride for coordinate, stride in zip(map, x.strides, strict=True))
    strides = [dims.stride_along(position, axis_name(axis)) for axis in range(len(shape))]
    steps = [stride for stride in strides if isinstance(stride, int)]
    if len(steps) < len(shape) or x.dtype == object or not x.ndim:
        return np.broadcast_to(_at(x, _coordinates(map, shape)), shape)
    # An affine map needs no copy, which matters when `x` is a model's weights.
    for coordinate, size in zip(map, x.shape, strict=True):
        low, high = _affine_range(coordinate, shape)
        if low < 0 or high >= size:
            raise IndexError(f"the view reads index {high if low >= 0 else low} of {size}")
    origin = x[tuple(slice(dims.terms_of(coordinate).get((), 0), None) for coordinate in map)]
    return as_strided(origin.view(f"V{x.itemsize}"), shape, steps, writeable=False).view(x.dtype)


def _affine_range(coordinate: Dim, shape: tuple[int, ...]) -> tuple[int, int]:
    ranged = {axis_name(axis): dims.index_symbol(axis_name(axis), size) for axis, size in enumerate(shape)}
    return dims.bounds(dims.substitute(coordinate, ranged))


@evaluates("tk.gather")
def _gather(x: Array, *indices: Array, map: Shape, axes: Sequence[int], result: TensorType) -> Any:
    if result.count == 0 or x.size == 0:
        return np.zeros(result.static_shape, x.dtype)
    coordinates = _coordinates(map, result.static_shape)
    for axis, index in zip(axes, indices, strict=True):
        coordinates[axis] = np.clip(index, 0, x.shape[axis] - 1)
    return _at(x, coordinates)


@evaluates("tk.scatter")
def _scatter(
    x: Array, updates: Array, *indices: Array, map: Shape, axes: Sequence[int], combine: str, result: TensorType
) -> Array:
    coordinates = _coordinates(map, updates.shape)
    for axis, index in zip(axes, indices, strict=True):
        coordinates[axis] = index
    inside = np.ones(updates.shape, bool)
    positions = np.zeros(updates.shape, np.int64)
    for coordinate, size in zip(coordinates, x.shape, strict=True):
        inside, positions = inside & (coordinate >= 0) & (coordinate < size), positions * size + coordinate
    flat = x.flatten()
    if combine == "replace":
        flat[positions[inside]] = updates[inside]
    else:
        combiner: Any = COMBINERS[combine].evaluate
        combiner.at(flat, positions[inside], updates[inside])
    return flat.reshape(x.shape)


@evaluates("tk.pad")
def _pad(x: Array, fill: Array, *, before: Sequence[int], result: TensorType) -> Array:
    padded: Array = _insert(np.broadcast_to(fill, result.static_shape), x, offsets=before, result=result)
    return padded


@evaluates("tk.insert")
def _insert(destination: Array, part: Array, *, offsets: Sequence[int], result: TensorType) -> Array:
    into, taken = [], []
    for offset, size, room in zip(offsets, part.shape, destination.shape, strict=True):
        start = max(offset, 0)
        stop = max(min(offset + size, room), start)
        into.append(slice(start, stop))
        taken.append(slice(start - offset, stop - offset))
    filled = np.array(destination, np.result_type(destination, part), order="C")
    _at(filled, into)[...] = _at(part, taken)
    return filled


@evaluates("tk.concat")
def _concat(*parts: Array, axis: int, ends: Shape = (), result: TensorType) -> Array:
    return np.concatenate(parts, axis)


def identity_of(combine: str, dtype: DType) -> float:
    """The result of reducing nothing."""
    ends = {"max": dtype.lowest, "max_of_numbers": dtype.lowest, "min": dtype.highest}
    return ({"add": 0, "mul": 1, "max_size": 0} | ends)[combine]


@evaluates("tk.reduce")
def _reduce(x: Array, *, combine: str, axes: Sequence[int], result: TensorType) -> Any:
    combiner: Any = REDUCERS[combine].evaluate
    x = np.abs(x) if combine == "max_size" else x
    return combiner.reduce(x, tuple(axes), x.dtype, keepdims=True, initial=identity_of(combine, result.dtype))


@evaluates("tk.matmul")
def _matmul(a: Array, b: Array, *, rounds_rows: bool = False, result: TensorType) -> Any:
    return a @ b


@evaluates("tk.conv")
def _conv(
    x: Array,
    weights: Array,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    groups: int,
    zero: int = 0,
    format: str | None = None,
    result: TensorType,
) -> Array:
    weights = weights if format is None else weights.astype(np.int32)
    x = x if x.dtype == weights.dtype else x.astype(weights.dtype) - zero
    *window, depth, width = weights.shape
    batch, *places, _ = result.static_shape
    axes = list(zip(places, strides, window, dilations, strict=True))
    reach = [max((count - 1) * stride + (taps - 1) * dilation + 1, 0) for count, stride, taps, dilation in axes]
    padded = _insert(np.zeros((batch, *reach, x.shape[-1]), x.dtype), x, offsets=(0, *before, 0), result=result)
    total = np.zeros((batch, *places, groups, width // groups), x.dtype)
    for tap in np.ndindex(*window):
        cuts = (
            slice(at * gap, at * gap + count * step, step) for at, (count, step, _, gap) in zip(tap, axes, strict=True)
        )
        seen = padded[:, *cuts].reshape(batch, *places, groups, depth)
        total += np.einsum(
            "...gc,cgo->...go", seen, weights[tap].reshape(depth, groups, width // groups), optimize=True
        )
    return total.reshape(result.static_shape)


@evaluates("tk.transform")
def _transform(x: Array, *direct: Array, matrix: Sequence[Sequence[float]], result: TensorType) -> Any:
    # Integers go through doubles, which hold these sums exactly. A BLAS would give other bits on another machine.
    factors = np.array(matrix, x.dtype if result.dtype.is_float else np.float64)
    tiles = np.ascontiguousarray(x, factors.dtype).reshape(*x.shape[:2], math.prod(x.shape[2:]))
    sums = np.einsum("ia,ajn->ijn", factors, np.einsum("jb,abn->ajn", factors, tiles)).reshape(result.static_shape)
    if direct:
        is_direct, patches, weights = direct
        cuts = [slice(tap, tap + len(matrix)) for tap in range(3)]
        flagged = patches[:, :, is_direct]
        sums[:, :, is_direct] = sum(flagged[cuts[i], cuts[j]] @ weights[i, j] for i, j in np.ndindex(3, 3))
    return sums if result.dtype.is_float else sums.astype(np.int64).astype(x.dtype)


@evaluates("tk.contract")
def _contract(
    a: Array,
    panels: Array,
    *,
    batch_rank: int,
    format: str | None = None,
    skips_zeros: bool = False,
    pairs_up_to: int = 0,
    result: TensorType,
) -> Any:
    record = format_named(format, result.dtype)
    if record is not None and record.group > 1:
        a, panels = (
            x if x.dtype == member.numpy else x[..., None].view(member.numpy)
            for x, member in ((a, record.rows), (panels, record.weights))
        )
        a, panels = a.astype(record.sums.numpy), panels.astype(record.sums.numpy).swapaxes(-1, -2)
    if result.count == 0:
        return np.zeros(result.static_shape, a.dtype)
    batch, (*leading, columns) = a.shape[:batch_rank], result.static_shape
    depth, rows = int(np.prod(panels.shape[batch_rank + 1 : -1])), int(np.prod(leading[batch_rank:]))
    b = np.moveaxis(panels, batch_rank, -2).reshape(*batch, depth, panels.shape[batch_rank] * panels.shape[-1])
    return (a.reshape(*batch, rows, depth) @ b)[..., :columns].reshape(result.static_shape)


@evaluates("tk.block_product")
def _block_product(
    rows: Array,
    codes: Array,
    row_scales: Array,
    row_sums: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int,
    blocks_to_a_scale: int,
    format: str,
    result: TensorType,
) -> Any:
    record, (blocks, size) = format_named(format, result.dtype), rows.shape[-2:]
    assert record is not None
    fields = np.stack([codes >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -2)
    weights = fields.transpose(0, 2, 1, 3, 4).reshape(-1, blocks, size).astype(np.float32)

    def by_column(x: Array) -> Array:
        each: Array = x.swapaxes(1, 2).reshape(len(weights), -1).astype(np.float32)
        return np.repeat(each, blocks_to_a_scale, 1)[:, :blocks]

    if zeros is None:
        weights, added = weights - record.code_offset(bits), (row_sums * row_scales)[..., 0] @ by_column(scales).T
    else:
        weights, added = weights - by_column(zeros)[..., None], 0
    total = np.tensordot(rows * row_scales, weights * by_column(scales)[..., None], ((-2, -1), (1, 2))) + added
    return total[..., : result.static_shape[-1]]
