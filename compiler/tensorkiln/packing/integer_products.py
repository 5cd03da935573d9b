"""A product of bytes as exact sums in an integer format. The rows' zero point moves to the result, if it has to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorkiln.formats import Format
from tensorkiln.ir.types import INT16, INT32, UINT8, DType
from tensorkiln.kernels import depthwise_dots
from tensorkiln.packing.products import Packer
from tensorkiln.packing.winograd import convolve_bytes
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import known_number
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit_like


@dataclass(frozen=True)
class Centred:
    """`values - zero`. The values are bytes. The zero point is an i32, of size 1 along the axes that are summed."""

    values: Tensor
    zero: Tensor

    def as_type(self, dtype: DType) -> Tensor:
        is_plain = known_number(self.zero.value) == 0
        return (self.values if is_plain else self.values.cast(INT16) - self.zero.cast(INT16)).cast(dtype)

    def range(self) -> tuple[int, int]:
        (low, high), (zero_low, zero_high) = (range_of(x, self.values.dtype) for x in (self.values, self.zero))
        return low - zero_high, high - zero_low


def range_of(x: Tensor, dtype: DType) -> tuple[int, int]:
    """The least and the greatest element in any layer, or those of `dtype` if they are not known."""
    source = views.beneath(x.value)[0].producer
    if isinstance(source, tk.Cast) and tensor_type(source.operands[0]).dtype is dtype:
        source = views.beneath(source.operands[0])[0].producer
    if not isinstance(source, tk.Stored) or tensor_type(source.result).count == 0:
        return int(dtype.lowest), int(dtype.highest)
    ends = [int(end) for each in source.each for array in [each.read()] for end in (array.min(), array.max())]
    return min(ends), max(ends)


def depth_axes(product: tk.Product) -> Sequence[int]:
    """Of the weights."""
    rank = tensor_type(product.weights).rank
    return range(rank - 1) if isinstance(product, tk.Conv) else [rank - 2]


def takes_depthwise_dots(product: tk.Product, rows: Centred, format: Format) -> bool:
    is_suited = isinstance(product, tk.Conv) and depthwise_dots.suits(product, format.by_row)
    return is_suited and known_number(rows.zero.value) is not None


def integer_product(product: tk.Product, rows: Centred, weights: Centred, packer: Packer) -> Tensor:
    format = packer.format
    if takes_depthwise_dots(product, rows, format):
        counted_from = int((known_number(rows.zero.value) or 0) + format.rows.lowest - rows.values.dtype.lowest)
        operands = [_as_bytes(rows, format.rows)[0], weights.as_type(format.weights)]
        return emit_like(product, operands, zero=counted_from, format=format.by_row.name)
    if isinstance(product, tk.Conv):
        if product.groups > 1 and weights.values.shape[-2] % format.group != 0:
            packer = replace(packer, format=format.by_row)
        total = convolve_bytes(product, rows.values, rows.zero, weights.as_type(INT16), packer)
        if total is not None:
            return total
    centred = weights.as_type(format.weights)
    is_wide = format.rows.size > rows.values.dtype.size
    values, zero = (rows.as_type(format.rows), None) if is_wide else _as_bytes(rows, format.rows)
    if isinstance(product, tk.Conv):
        total = packer.convolve(product, values, centred, 0 if zero is None else zero.cast(values.dtype))
    else:
        total = packer.multiply(values, centred)
    if zero is None or (zero.array() is not None and not any(zero.dims())):
        return total
    return total - zero * centred.cast(INT32).sum(depth_axes(product), keepdims=True)


def _as_bytes(rows: Centred, dtype: DType) -> tuple[Tensor, Tensor]:
    """Flipping the top bit moves a byte, and so its zero point, between the signed and the unsigned range."""
    if rows.values.dtype is dtype:
        return rows.values, rows.zero
    return (rows.values.bitcast(UINT8) ^ 0x80).bitcast(dtype), rows.zero + (128 if dtype is UINT8 else -128)
