"""Products of 8-bit tensors run on the target's integer instructions, exactly.

This finds them under their zero points and scales, whether the model wrote integer operators or QuantizeLinear and
DequantizeLinear around float ones. Scales move to the result. So does the rows' zero point, if it has to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32, INT8, INT16, INT32, UINT8, DType, TensorType
from tensorkiln.kernels.dots import INSTRUCTIONS, WIDENED_BYTES, Instruction
from tensorkiln.passes.context import Context
from tensorkiln.passes.decoding import extends_a_cache
from tensorkiln.passes.exactness import Need, Needs, needs_of
from tensorkiln.passes.products import Packer
from tensorkiln.passes.rewriting import rewrite, viewed_operands
from tensorkiln.passes.winograd import convolve_bytes
from tensorkiln.primitives import Tensor, constant, views
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit
from tensorkiln.targets.target import Target

# 255 times two such weights is the most that a signed 16-bit sum holds.
_SAFE_FROM_SATURATION = 64
# With more rows than this, widening the weights costs more than fetching twice as many bytes.
_FEW_ROWS = 32


@dataclass(frozen=True)
class _Quantised:
    """`(values - zero) * scale`. The last two have size 1 along the axes that are summed."""

    values: Tensor
    zero: Tensor
    scale: Tensor | None

    def centred(self, dtype: DType) -> Tensor:
        zero = self.zero.array()
        return (
            self.values if zero is not None and not zero.any() else self.values.cast(INT16) - self.zero.cast(INT16)
        ).cast(dtype)

    def range(self) -> tuple[int, int]:
        """Of `values - zero`."""
        (low, high), (zero_low, zero_high) = (
            _range(self.values, self.values.dtype),
            _range(self.zero, self.values.dtype),
        )
        return low - zero_high, high - zero_low


def use_integer_instructions(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_rewrite, context.target, extends_a_cache(module), needs_of(module)))


def _rewrite(
    target: Target, is_decoder: bool, needs: Needs, operation: Operation, operands: list[Tensor]
) -> Tensor | None:
    if operation.name not in ("tk.matmul", "tk.conv"):
        return None
    if operands[0].dtype.is_float and needs[operation.result] is Need.EXACT:
        return None
    (x, w), is_conv = operands, operation.name == "tk.conv"
    depth_axes = _depth_axes(operation)
    if not all(isinstance(w.shape[axis], int) and w.shape[axis] != 0 for axis in depth_axes):
        return None
    rows = _match(x, range(x.rank) if is_conv else [x.rank - 1])
    weights = None if rows is None else _match(w, depth_axes)
    if rows is None or weights is None:
        return None
    low, high = weights.range()
    row_count = dims.product(tensor_type(operation.result).shape[:-1])
    has_few_rows = row_count <= _FEW_ROWS if isinstance(row_count, int) else is_decoder
    instruction = _choose(target, low, high, has_many_rows=is_conv or not has_few_rows)
    # Integer operators may wrap, but a float product must not.
    largest = dims.product(w.shape[axis] for axis in depth_axes) * max(-low, high) * max(map(abs, rows.range()))
    if instruction is None or (rows.scale is not None and dims.less(largest, 2**31) != 1):
        return None
    if is_conv and operation.attributes["groups"] > 1 and w.shape[-2] % instruction.group != 0:
        return None
    packer = Packer(target, instruction)
    total = convolve_bytes(operation, rows.values, rows.zero, weights.centred(INT16), packer) if is_conv else None
    total = _direct_product(operation, rows, weights, packer) if total is None else total
    if rows.scale is None or weights.scale is None:
        return total
    return emit("cast", [total], TensorType(F32, total.shape), was_float=True) * (rows.scale * weights.scale)


def _direct_product(operation: Operation, rows: _Quantised, weights: _Quantised, packer: Packer) -> Tensor:
    instruction, is_conv = packer.instruction, operation.name == "tk.conv"
    assert instruction is not None
    centred = weights.centred(instruction.weights)
    values, zero = (rows.centred(INT16), None) if instruction.rows is INT16 else _as_bytes(rows, instruction.rows)
    fill = 0 if zero is None or not is_conv else zero.cast(values.dtype)
    total = packer.convolve(operation, values, centred, fill) if is_conv else packer.multiply(values, centred)
    if zero is None or (zero.array() is not None and not any(zero.dims())):
        return total
    return total - zero * centred.cast(INT32).sum(_depth_axes(operation), keepdims=True)


def _depth_axes(operation: Operation) -> Sequence[int]:
    """Of the weights."""
    rank = tensor_type(operation.operands[1]).rank
    return range(rank - 1) if operation.name == "tk.conv" else [rank - 2]


def _choose(target: Target, low: int, high: int, *, has_many_rows: bool) -> Instruction | None:
    for instruction in INSTRUCTIONS:
        fits = instruction.weights.lowest <= low and high <= instruction.weights.highest
        is_exact = not instruction.saturates or max(-low, high) <= _SAFE_FROM_SATURATION
        if fits and is_exact and not (has_many_rows and instruction is WIDENED_BYTES) and instruction.is_on(target):
            return instruction
    return None


def _as_bytes(rows: _Quantised, dtype: DType) -> tuple[Tensor, Tensor]:
    """Flipping the top bit moves a byte, and so its zero point, between the signed and the unsigned range."""
    if rows.values.dtype is dtype:
        return rows.values, rows.zero
    return (rows.values.bitcast(UINT8) ^ 0x80).bitcast(dtype), rows.zero + (128 if dtype is UINT8 else -128)


def _range(x: Tensor, dtype: DType) -> tuple[int, int]:
    """The least and the greatest element, or those of `dtype` if they are not known."""
    array = Tensor(views.beneath(x.value)[0]).array()
    return (
        (int(dtype.lowest), int(dtype.highest))
        if array is None or not array.size
        else (int(array.min()), int(array.max()))
    )


def _shared_along(x: Tensor, axes: Iterable[int]) -> Tensor | None:
    """`x` without the axes along which it is only broadcast, if `axes` are among them."""
    small = compact(x)
    return small if all(small.shape[axis] == 1 for axis in axes) else None


def _match(x: Tensor, depth_axes: Iterable[int]) -> _Quantised | None:
    shared: Callable[[Tensor], Tensor | None] = partial(_shared_along, axes=list(depth_axes))
    scale = None
    if x.dtype is F32:
        factors = viewed_operands(x, "tk.mul")
        widened = factors and viewed_operands(factors[0], "tk.cast")
        if not factors or not widened or (scale := shared(factors[1])) is None:
            return None
        x = widened[0]
    low, high = _range(x, INT32) if x.dtype is INT32 else (INT32.lowest, INT32.highest)
    if INT8.lowest <= low and high <= INT8.highest:
        # Small weights were widened and centred as soon as they were lowered.
        return _Quantised(x.cast(INT8), constant(0, INT32), scale)
    terms = viewed_operands(x, "tk.sub")
    narrow = viewed_operands(terms[0] if terms else x, "tk.cast")
    if x.dtype is not INT32 or not narrow or narrow[0].dtype not in (INT8, UINT8):
        return None
    zero = shared(terms[1]) if terms else constant(0, INT32)
    return None if zero is None or not _is_a_byte(zero, narrow[0].dtype) else _Quantised(narrow[0], zero, scale)


def _is_a_byte(zero: Tensor, dtype: DType) -> bool:
    """Whether a zero point is within the range of its values' type, as one that an operator gave always is."""
    source = Tensor(views.beneath(zero.value)[0])
    narrow = viewed_operands(source, "tk.cast")
    if narrow is not None:
        return narrow[0].dtype is dtype
    low, high = _range(source, INT32)
    return dtype.lowest <= low and high <= dtype.highest
