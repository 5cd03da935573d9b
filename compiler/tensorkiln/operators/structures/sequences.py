"""Operators on sequences of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from onnx import TensorProto

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INT64, DeclaredTensorType
from tensorkiln.operators.registry import Node, Subgraph, operator
from tensorkiln.operators.structures.packs import Pack, declare
from tensorkiln.operators.structures.slabs import join_pack, split_into_pack
from tensorkiln.operators.structures.values import TensorSequence
from tensorkiln.primitives import (
    Tensor,
    as_size,
    concat,
    constant,
    full,
    loop,
    normalise_axis,
    require,
    stack,
    tabulate,
)

# A split into more parts than this is done by a loop, so that code does not grow with the size of an axis.
_MAX_LISTED_PARTS = 64


def _position(sequence: TensorSequence, position: Tensor, *, may_be_end: bool = False) -> Dim:
    at, length = position.dim(), sequence.length
    is_inside = dims.at_most(-length, at) * dims.less(at, length + int(may_be_end))
    require(is_inside, "position ", at, " is out of range for a sequence of ", length, code="index-out-of-range")
    return dims.choose(dims.less(at, 0), at + length, at)


@operator("SequenceEmpty")
def empty(*, dtype: int = TensorProto.FLOAT) -> TensorSequence:
    return TensorSequence(read_dtype(dtype))


@operator("SequenceConstruct", widens=False)
def construct(*tensors: Tensor) -> TensorSequence:
    return TensorSequence(tensors[0].dtype, tensors)


@operator("SequenceLength")
def length_of(sequence: TensorSequence) -> Tensor:
    return constant(sequence.length, INT64)


@operator("SequenceAt")
def tensor_at(sequence: TensorSequence, position: Tensor, *, node: Node) -> Tensor:
    """If the sequence's tensors may differ in rank and the position is not known, the result needs a declared rank."""
    return sequence.at(_position(sequence, position), node.declared[0])


@operator("SequenceInsert", widens=False)
def insert(sequence: TensorSequence, x: Tensor, position: Tensor | None = None) -> TensorSequence:
    """Appending costs only the size of the new tensor. Inserting anywhere else may copy the sequence."""
    if x.dtype is not sequence.dtype:
        raise InvalidError("type-mismatch", f"a tensor of {x.dtype} cannot join a sequence of {sequence.dtype}")
    at = sequence.length if position is None else _position(sequence, position, may_be_end=True)
    return sequence.spliced(at, 0, x)


@operator("SequenceErase")
def erase(sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    return sequence.spliced(_position(sequence, constant(-1, INT64) if position is None else position), 1)


@operator("SplitToSequence", widens=False)
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> TensorSequence:
    """As in ONNX Runtime, and for PyTorch's `unbind`, `keepdims` also applies when `split` is a constant scalar 1."""
    is_by_ones = split is None or (split.rank == 0 and split.array() == 1)
    axis, keeps_axis = x.axis(axis), bool(keepdims) or not is_by_ones
    lengths = _part_lengths(x.shape[axis], constant(1, INT64) if split is None else split.cast(INT64))
    if not isinstance(lengths.count, int) or lengths.count > _MAX_LISTED_PARTS:
        return TensorSequence(x.dtype, (split_into_pack(x, lengths, axis, keeps_axis=keeps_axis),))
    sizes = [as_size(size) for size in lengths.dims()]
    cuts = zip(accumulate(sizes, initial=0), sizes, strict=False)
    return TensorSequence(x.dtype, tuple(x.slice(axis, *cut) if keeps_axis else x.pick(axis, cut[0]) for cut in cuts))


def _part_lengths(total: Dim, split: Tensor) -> Tensor:
    if split.rank == 0:
        require(dims.less(0, split.dim()), "split is ", split.dim(), ", and must be positive")
        step = as_size(dims.clamp(split.dim(), 1, dims.MAX_SIZE))
        if step == 1:
            return full([total], 1, INT64)
        return tabulate([dims.ceildiv(total, step)], lambda at: dims.minimum(step, total - at[0] * step))
    require(int(split.rank == 1), "split must be a scalar or a list, but has the shape ", split.shape)
    require(((split >= 0) & (split <= total)).min().dim(), "the lengths in split must be from 0 to ", total)
    given = split.sum().dim()
    require(dims.equal(given, total), "the lengths in split add up to ", given, ", but the axis has size ", total)
    return split


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: TensorSequence, *, axis: int, new_axis: int, node: Node) -> Tensor:
    require(dims.less(0, sequence.length), "the sequence is empty")
    if (tensors := sequence.listed) is not None:
        return stack(tensors, axis) if new_axis else concat(tensors, axis)
    part = node.declared[0]
    if isinstance(part, DeclaredTensorType) and part.shape is not None:
        part = DeclaredTensorType(part.dtype, (None,) * (len(part.shape) - bool(new_axis)))
    shape = sequence.element_shape(part)
    axis = normalise_axis(axis, len(shape) + bool(new_axis))
    return join_pack(sequence.packed(), shape, axis, is_new_axis=bool(new_axis))


@operator("SequenceMap", widens=False)
def sequence_map(first: TensorSequence, *others: TensorSequence | Tensor, body: Subgraph) -> list[TensorSequence]:
    operands, count = (first, *others), first.length
    if len(operands) != len(body.argument_types) or None in operands:
        raise InvalidError("wrong-count", f"it must have an input for each of its body's {len(body.argument_types)}")
    sequences = [operand for operand in operands if isinstance(operand, TensorSequence)]
    for sequence in sequences:
        require(dims.equal(sequence.length, count), "its sequences have lengths ", count, " and ", sequence.length)
    pack_ahead([*sequences, *body.captured])

    def apply(position: Dim) -> list[Tensor]:
        pairs = zip(operands, body.argument_types, strict=True)
        return only_tensors(body(*(x if isinstance(x, Tensor) else x.at(position, type) for x, type in pairs)))

    # Tensors that are known one by one may differ in rank, which one loop could not serve.
    if isinstance(count, int) and 0 < count <= _MAX_LISTED_PARTS and all(x.listed for x in sequences):
        return [TensorSequence(parts[0].dtype, parts) for parts in zip(*map(apply, range(count)), strict=True)]
    results: list[Tensor] = []

    def step(trip: Dim, _: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        results[:] = apply(trip)
        return None, [*results, *(constant(x.shape, INT64) for x in results)]

    collected = loop(count, [], step)
    return [
        TensorSequence(x.dtype, (Pack.indexed(data, full([count], x.rank, INT64), sizes, declare(x), "its result"),))
        for x, data, sizes in zip(results, collected, collected[len(results) :], strict=False)
    ]


def pack_ahead(values: Sequence[object]) -> None:
    """Equal operations are written once, so a loop that indexes these sequences will find them already packed."""
    for value in values:
        if isinstance(value, TensorSequence):
            value.packs()


def only_tensors(results: Sequence[object]) -> list[Tensor]:
    tensors = [result for result in results if isinstance(result, Tensor)]
    if len(tensors) < len(results):
        raise InvalidError("type-mismatch", "its body gives another kind of value where a tensor is needed")
    return tensors
