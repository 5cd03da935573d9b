"""Linear quantisation of any type, by a tensor, an axis or blocks."""

from __future__ import annotations

from tensorkiln.composites import dequantise, quantise
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32, DType
from tensorkiln.maths.casts import saturating_cast
from tensorkiln.primitives import Tensor, replace_at, require


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0, what: str = "the scale") -> Tensor:
    """A scale or a zero point for the whole of `x`, an axis or blocks along it, ready to broadcast against `x`."""
    if block_size < 0:
        raise InvalidError("bad-attribute", f"block_size cannot be {block_size}")
    if parameter.count == 1 or 0 in (parameter.rank, x.rank):
        return parameter.scalar()
    axis = 0 if x.rank == 1 else x.axis(axis)
    if block_size:
        blocks = parameter.conform(replace_at(x.shape, axis, dims.ceildiv(x.shape[axis], block_size)), what)
        return blocks.at(x.shape, lambda index: replace_at(index, axis, index[axis] // block_size))
    size = x.shape[axis]
    suits = dims.either(dims.equal(parameter.count, size), dims.equal(parameter.count, 1)) * (parameter.rank == 1)
    require(suits, f"{what} has shape ", parameter.shape, f", but axis {axis} of the input has size ", size)
    return parameter.broadcast_to((size,)).reshape((size, *(1,) * (x.rank - 1 - axis)))


def dequantise_whole(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """With one scale and one zero point for all of `x`."""
    return dequantise(x, scale.scalar().cast(F32), None if zero is None else zero.scalar())


def store(steps: Tensor, zero: Tensor | None, dtype: DType, *, saturate: bool = True) -> Tensor:
    """The value of `dtype` that lies `steps` from `zero`, to the nearest even and within range.

    As an integer NaN is the lowest, as in ONNX Runtime.
    """
    if dtype.is_float or dtype.bits > 16:
        steps = steps if dtype.is_float or zero is None else steps.apply("round")
        shifted = steps if zero is None else steps + zero.cast(steps.dtype)
        return shifted.cast(dtype) if not saturate and dtype.bits == 8 else saturating_cast(shifted, dtype)
    return quantise(steps, steps.like(1), zero, dtype)
