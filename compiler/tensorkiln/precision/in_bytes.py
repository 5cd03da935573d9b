"""Writes a product of floats as one of bytes. Its rows are quantised by the kernel that makes them, where it can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import F32, INT32, INT64, UINT8, TensorType
from tensorkiln.packing.blocks import ROW_BLOCK, BlockWeights, as_codes, multiply_blocks
from tensorkiln.packing.integer_products import Centred, integer_product
from tensorkiln.packing.products import Packer, stored, stride_of
from tensorkiln.precision.prepared import LEAST_RANGE, Prepared
from tensorkiln.precision.rounding import BLOCK
from tensorkiln.primitives import Tensor, constant, maximum, minimum, tk, views, where
from tensorkiln.primitives.constants import is_constant, known_number
from tensorkiln.primitives.functions import clip, compact
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.tensor import emit
from tensorkiln.rewriting.walk import operands_of

_KEEP_SIGN = (tk.Alias, tk.Copy, tk.Min, tk.Concat)
_MAX_STEPS = 8


@dataclass(frozen=True)
class Layered:
    """What has been prepared for a product, in each layer that it stands for."""

    layers: Sequence[Prepared]
    # Products in several branches, and a tied embedding, then have one constant between them.
    _elements: dict[int, Elements] = field(default_factory=dict)

    def tensor(self, pick: Callable[[Prepared], Array | None]) -> Tensor | None:
        arrays = [array for array in map(pick, self.layers) if array is not None]
        each = [self._elements.setdefault(id(array), Elements.of(array)) for array in arrays]
        if len(each) > 1:
            return emit(tk.LayerConstant, [], values=tuple(each))
        return Tensor(active_graph().constant(each[0])) if each else None

    def always(self, pick: Callable[[Prepared], Array | None]) -> Tensor:
        tensor = self.tensor(pick)
        assert tensor is not None
        return tensor


def in_bytes(
    product: tk.Product, x: Tensor, prepared: Layered, packer: Packer, uses: Counter[Value]
) -> tuple[Tensor, Tensor | None]:
    """The result. For an image in fixed steps, also what its bytes stand for."""
    top, (first, *_) = packer.largest_row, prepared.layers
    gains, scales = prepared.tensor(lambda each: each.gains), prepared.always(lambda each: each.scales)
    bias = prepared.tensor(lambda each: each.bias)

    def summed(rows: Tensor, zero: int) -> Tensor:
        weights = Centred(prepared.always(lambda each: each.values), constant(0, INT32))
        return integer_product(product, Centred(rows, constant(zero, INT32)), weights, packer)

    if first.zero is not None and gains is not None and bias is not None:
        rows = _in_fixed_steps(x, gains, zero := int(first.zero), top, uses)
        held = rows.cast(F32) - zero if zero else rows.cast(F32)
        total = summed(rows, zero)
        if parts := operands_of(total, tk.Sub):
            # What the zero adds to every sum joins the bias.
            total, bias = parts[0], bias - compact(parts[1]).cast(F32) * scales
        return total.cast(F32).apply("fma", scales, bias), held * (1 / gains)
    if isinstance(product, tk.Conv):
        zero = 0 if is_rectified(x.value) else (top + 1) // 2
        step = maximum(_loose(x.reduce("max_size", range(1, x.rank), keepdims=True)), LEAST_RANGE) / (top - zero)
        return summed(_loose(x.apply("fma", 1 / step, zero + 0.5)).cast(UINT8), zero).cast(F32) * step * scales, None
    # A row is read three times, which across a transposition would be three gathers.
    rows, step, lowest = _in_own_steps(_evened(x if stride_of(x, -1) in (1, None) else stored(x), prepared), top)
    column_sums = prepared.always(lambda each: each.values.sum(0, dtype=np.int32).astype(np.float32))
    total = lowest.apply("fma", column_sums, summed(rows, 0).cast(F32) * step)
    return total.apply("fma", scales, 0 if bias is None else bias), None


def in_blocks(x: Tensor, prepared: Layered, packer: Packer) -> Tensor:
    """The same with a scale for each block of a row."""
    product = multiply_blocks(_evened(x, prepared), block_weights(prepared), packer.format, packer.target)
    bias = prepared.tensor(lambda each: each.bias)
    if prepared.layers[0].steps is None:
        return product if bias is None else product + bias
    return product.apply("fma", prepared.always(lambda each: each.scales), 0 if bias is None else bias)


def block_weights(prepared: Layered) -> BlockWeights:
    """In four bits, they lack the columns' scales."""
    steps, depth = prepared.tensor(lambda each: each.steps), len(prepared.layers[0].values)
    bits, block = (8, -(-depth // ROW_BLOCK) * ROW_BLOCK) if steps is None else (4, BLOCK)
    scales = prepared.always(lambda each: each.scales[None]) if steps is None else steps
    # Two's complement with its top bit flipped counts from the lowest.
    counted = (prepared.always(lambda each: each.values).bitcast(UINT8) ^ (zero := 1 << bits - 1)) & 2 * zero - 1
    return BlockWeights(as_codes(counted.transpose((1, 0)), bits), bits, block, scales.transpose((1, 0)), zero)


def looked_up(gather: tk.Gather, prepared: Layered) -> Tensor:
    """What a gather takes from a table, out of the weights that were made of it for a product."""
    weights, index, depth = block_weights(prepared), Tensor(gather.operands[1]), gather.map[1]

    def taken(matrix: Tensor, column: Dim) -> Tensor:
        return emit(tk.Gather, [matrix, index], map=(0, column), axes=(0,))

    shifts = emit(
        tk.Iota, [], TensorType(INT64, index.shape), value=depth % (count := 8 // weights.bits) * weights.bits
    )
    codes = taken(weights.codes, depth // count).cast(INT32) >> shifts.cast(INT32) & (1 << weights.bits) - 1
    rows = (codes - weights.zero).cast(F32) * taken(weights.scales, depth // weights.block).cast(F32)
    return rows if count == 1 else rows * taken(prepared.always(lambda each: each.scales).unsqueeze(1), 0)


def _loose(x: Tensor) -> Tensor:
    """Our own rounding is no edge to the numerical contract, or a convolution in f32 before it would lose its form."""
    return x.apply("loose")


def _evened(x: Tensor, prepared: Layered) -> Tensor:
    gains = prepared.tensor(lambda each: each.gains)
    return x if gains is None else x.apply("fma", gains, prepared.always(lambda each: each.shifts))


def _in_own_steps(x: Tensor, top: int) -> tuple[Tensor, Tensor, Tensor]:
    """Bytes, and for each row what a step and a byte of 0 stand for.

    Zero lies on a step. Most of what an activation function gives is near it, and would otherwise all err one way.
    """
    # A NaN is the least, and so reaches the whole row.
    least = minimum(x.min(-1, keepdims=True), 0)
    span = (x - least).reduce("max_of_numbers", -1, keepdims=True)
    step = maximum(maximum(span, LEAST_RANGE), -least) * (1 / (top - 1))
    zero = (-least / step).apply("ceil")
    return x.apply("fma", 1 / step, zero + 0.5).cast(UINT8), step, -zero * step


def is_rectified(value: Value) -> bool:
    """Whether it comes from a ReLU, or from a pool of one."""
    for _ in range(_MAX_STEPS):
        producer = value.producer
        if isinstance(producer, tk.Max):
            return known_number(producer.operands[1]) == 0
        is_pool = isinstance(producer, tk.Reduce) and producer.combine == "max"
        is_plain = isinstance(producer, _KEEP_SIGN) and all(map(_is_rectified_too, producer.operands[1:]))
        # The padding of a pool that takes the largest never wins.
        if producer is None or not (
            is_pool or is_plain or (isinstance(producer, tk.Pad) and _is_never_largest(producer))
        ):
            return False
        value = producer.operands[0]
    return False


def _is_rectified_too(value: Value) -> bool:
    return (known_number(value) or 0) > 0 or is_rectified(value)


def _is_never_largest(pad: tk.Pad) -> bool:
    return known_number(pad.operands[1]) in (0, -np.inf)


def _in_fixed_steps(x: Tensor, gains: Tensor, zero: int, top: int, uses: Counter[Value]) -> Tensor:
    """What lies beyond the calibrated range saturates. The bias and the clamp that make `x` become part of that."""
    offset, ceiling = zero + 0.5, x.like(top)
    if (capped := _bounded(x, tk.Min, uses)) is not None and capped[1] > 0:
        x, caps = capped[0], minimum(gains * capped[1] + offset, top)
        ceiling = ceiling if (known := caps.array()) is not None and (known == top).all() else caps
    if (floored := _bounded(x, tk.Max, uses)) is not None and floored[1] == zero == 0:
        x = floored[0]
    source, scale, addend = affine_parts(x, uses) or _biased(x, uses) or (x, None, None)
    factor, shift = gains if scale is None else scale * gains, offset if addend is None else addend * gains + offset
    steps = _loose(source.apply("fma", factor, shift))
    # Every target makes NaN, or a number below any integer, zero or less. Narrowing then clamps it for nothing.
    return clip(where(steps > ceiling, ceiling, steps).cast(INT32), 0, int(UINT8.highest)).cast(UINT8)


def _bounded(x: Tensor, kind: type[tk.Min | tk.Max], uses: Counter[Value]) -> tuple[Tensor, float] | None:
    parts = operands_of(x, kind) if uses[x.value] == 1 else None
    return None if parts is None or (bound := known_number(parts[1].value)) is None else (parts[0], bound)


def _biased(x: Tensor, uses: Counter[Value]) -> tuple[Tensor, None, Tensor] | None:
    parts = operands_of(x, tk.Add) if uses[x.value] == 1 else None
    return (parts[0], None, compact(parts[1])) if parts and is_constant(views.beneath(parts[1].value)[0]) else None


def affine_parts(x: Tensor, uses: Counter[Value]) -> tuple[Tensor, Tensor, Tensor] | None:
    """A value, a scale and an addend, if `x` is just those and nothing else needs it. The last two are constants."""
    parts = operands_of(x, tk.Fma) if uses[x.value] == 1 else None
    if parts is None or not all(is_constant(views.beneath(part.value)[0]) for part in parts[1:]):
        return None
    return parts[0], compact(parts[1]), compact(parts[2])
