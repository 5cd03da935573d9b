"""Chooses an integer format for each product of bytes, whether the model wrote it in integers or in floats.

Scales move to the result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tensorkiln.analysis.exactness import Need, Needs, needs_of
from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.formats import Format, formats_of
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32, INT8, INT32, UINT8, DType, TensorType
from tensorkiln.packing.integer_products import Centred, depth_axes, integer_product, range_of, takes_depthwise_dots
from tensorkiln.packing.products import Packer
from tensorkiln.precision.choice import is_depthwise
from tensorkiln.primitives import Tensor, constant, tk
from tensorkiln.primitives.constants import known_number
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit, emit_like
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.patterns import apply, cast, var
from tensorkiln.rewriting.walk import rewrite
from tensorkiln.targets.target import Target

# With more rows than this, widening the weights costs more than fetching twice as many bytes.
_FEW_ROWS = 32
_EXACT_IN_F32 = 1 << 24

_BYTES, _SCALE = var("values", (INT8, UINT8)), var("scale")
_QUANTISED = (
    apply(tk.Dequantise, _BYTES, _SCALE)
    | apply(tk.Dequantise, _BYTES, _SCALE, var("zero"))
    | cast(_BYTES, INT32, F32)
    | (cast(_BYTES, INT32) - (cast(var("zero", (INT8, UINT8)), INT32) | var("zero")))
    # Small weights were widened and centred as soon as they were lowered.
    | var("values", [INT32])
)


def use_integer_formats(module: Operation, context: TargetContext) -> Operation:
    is_decoder = tk.is_decoder(module) or any(isinstance(operation, tk.Append) for operation in module.walk())
    choice = _Choice(context.target, needs_of(module), is_decoder, products_that_share(module))
    return rewrite(module, (tk.Matmul, tk.Conv), choice)


@dataclass(frozen=True)
class _Choice:
    target: Target
    needs: Needs
    # A decoder mostly runs on one token at a time.
    is_decoder: bool
    sharing: set[Operation]

    def __call__(self, product: tk.Product, operands: list[Tensor]) -> Tensor | None:
        (x, w), is_conv, axes = operands, isinstance(product, tk.Conv), depth_axes(product)
        depth = dims.product(w.shape[axis] for axis in axes)
        if not isinstance(depth, int) or depth == 0 or (x.dtype.is_float and self.needs[product.result] is Need.EXACT):
            return None
        found = _quantised(x, range(x.rank) if is_conv else [x.rank - 1])
        if found is None or (found_weights := _quantised(w, axes)) is None:
            return None
        (rows, scale), (weights, weight_scale) = found, found_weights
        low, high = weights.range()
        # Integer operators may wrap, but a float product must not.
        largest = depth * max(-low, high) * max(map(abs, rows.range()))
        if x.dtype.is_float and largest > INT32.highest:
            return None
        zero, format = known_number(rows.zero.value), self._format(product, low, high)
        takes_dots = format is not None and takes_depthwise_dots(product, rows, format)
        if (
            is_depthwise(product)
            and not takes_dots
            and x.dtype is F32
            and zero is not None
            and largest <= _EXACT_IN_F32
        ):
            real = emit_like(product, [rows.values, weights.as_type(INT32).cast(F32)], zero=int(zero))
        else:
            is_grouped = isinstance(product, tk.Conv) and product.groups > 1 and not takes_dots
            if format is None or (is_grouped and w.shape[-2] % format.by_row.group != 0):
                return None
            total = integer_product(product, rows, weights, Packer(self.target, format, shares=product in self.sharing))
            if not x.dtype.is_float:
                return total
            real = emit(tk.Cast, [total], TensorType(F32, total.shape), was_float=True)
        scales = [each for each in (scale, weight_scale) if each is not None]
        return real * reduce(Tensor.__mul__, scales) if scales else real

    def _format(self, product: tk.Product, low: int, high: int) -> Format | None:
        count = dims.product(tensor_type(product.result).shape[:-1])
        has_few_rows = isinstance(product, tk.Matmul) and (
            count <= _FEW_ROWS if isinstance(count, int) and product not in self.sharing else self.is_decoder
        )
        usable = (format for format in formats_of(self.target) if format.holds(low, high))
        return next((format for format in usable if has_few_rows or not format.widens_weights), None)


def _quantised(x: Tensor, summed: Sequence[int]) -> tuple[Centred, Tensor | None] | None:
    """`x` as bytes with their zero point and perhaps a scale, if both are the same along the axes that are summed."""
    match = next(_QUANTISED.matches(x.value), None)
    if match is None:
        return None
    found: dict[str, Tensor] = match.arguments()
    values = found.pop("values")
    if values.dtype is INT32:
        return (Centred(values.cast(INT8), constant(0, INT32)), None) if _fits(values, INT8) else None
    shared = {name: compact(parameter) for name, parameter in found.items()}
    zero = shared.get("zero", constant(0, values.dtype))
    if any(small.shape[axis] != 1 for small in shared.values() for axis in summed) or not _fits(zero, values.dtype):
        return None
    return Centred(values, zero.cast(INT32)), shared.get("scale")


def _fits(x: Tensor, dtype: DType) -> bool:
    low, high = range_of(x, x.dtype) if x.dtype.is_integer else (-math.inf, math.inf)
    return dtype.lowest <= low and high <= dtype.highest
