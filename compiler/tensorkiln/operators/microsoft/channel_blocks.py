"""The layout in which a fully optimised model keeps its images: (batch, blocks, height, width, channels of a block).

Such a tensor is still declared as (batch, channels, height, width), and standard operators between these see its
elements in that order. `lowering/channel_blocks.py` gives each node its `block_size`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.types import F32
from tensorkiln.maths import pooling
from tensorkiln.maths.checks import check_choice, check_rank
from tensorkiln.operators.microsoft.epilogues import fused_convolution
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.operators.pooling import average_pool, max_pool
from tensorkiln.operators.registry import Node
from tensorkiln.operators.resize import resize
from tensorkiln.primitives import Tensor, constant, require

_blocked = partial(contributed, domain="com.microsoft.nchwc")


def _from_blocks(x: Tensor, block: int) -> Tensor:
    check_choice("block_size", block, (8, 16))
    check_rank(x, 4)
    batch, channels, *space = x.shape
    require(dims.equal(channels % block, 0), "the ", channels, f" channels are not whole blocks of {block}")
    return x.reshape((batch, channels // block, *space, block)).move_axis(4, 2).reshape(x.shape)


def _to_blocks(x: Tensor, block: int) -> Tensor:
    check_choice("block_size", block, (8, 16))
    batch, channels, *space = x.shape
    return x.reshape((batch, channels // block, block, *space)).move_axis(2, 4).reshape(x.shape)


@_blocked("ReorderInput", "X:float -> Y:float")
def reorder_input(x: Tensor, *, block_size: int, channels_last: int = 0) -> Tensor:
    """A file does not say whether its blocks hold 8 channels or 16. Its shapes may; if not, this machine decides."""
    check_rank(x, 4)
    x = x.move_axis(3, 1) if channels_last else x
    return _to_blocks(x.pad((0,) * 4, (0, -x.shape[1] % max(block_size, 1), 0, 0)), block_size)


@_blocked("ReorderOutput", "X:float -> Y:float")
def reorder_output(x: Tensor, *, block_size: int, channels: int, channels_last: int = 0) -> Tensor:
    y = _from_blocks(x, block_size)
    require(dims.at_most(channels, y.shape[1]), "there are ", y.shape[1], f" channels, not {channels}")
    return y.slice(1, 0, channels).move_axis(1, 3 if channels_last else 1)


@_blocked("Conv", "X:float W:float B?:float Sum?:float -> Y:float", like=("Conv", 11))
def convolve_blocks(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    block_size: int,
    group: int,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    check_rank(weights, 4, "the weights")
    check_choice("block_size", block_size, (8, 16))
    width, depth, *window = weights.shape
    if not isinstance(depth, int):
        raise InvalidError("shape-mismatch", "the weights must have a fixed shape")
    # An image of a few channels is read as it is, and then only the filters are in blocks, as depthwise ones are.
    inner = block_size if depth >= block_size else 1
    stored = (depth // inner, *window, inner) if inner > 1 else (depth, *window, 1)
    filters = weights.reshape((width // block_size, *stored, block_size)).transpose((0, 5, 1, 4, 2, 3))
    x = x if group == 1 and inner == 1 else _from_blocks(x, block_size)
    addend = None if addend is None else _from_blocks(addend, block_size)
    options = {"group": group, "activation": activation, "activation_params": activation_params, **geometry}
    return _to_blocks(fused_convolution(x, filters.reshape(weights.shape), bias, addend, **options), block_size)


@_blocked("MaxPool", "X:float -> Y:float", like=("MaxPool", 12))
def max_pool_blocks(x: Tensor, *, block_size: int, node: Node, **geometry: Any) -> Tensor:
    return _to_blocks(max_pool(_from_blocks(x, block_size), node=node, **geometry)[0], block_size)


@_blocked("AveragePool", "X:float -> Y:float", like=("AveragePool", 19))
def average_pool_blocks(x: Tensor, *, block_size: int, node: Node, **geometry: Any) -> Tensor:
    return _to_blocks(average_pool(_from_blocks(x, block_size), node=node, **geometry), block_size)


@_blocked("GlobalMaxPool", "X:float -> Y:float")
def global_max_pool_blocks(x: Tensor, *, block_size: int) -> Tensor:
    return pooling.global_max_pool(_from_blocks(x, block_size))


@_blocked("GlobalAveragePool", "X:float -> Y:float")
def global_average_pool_blocks(x: Tensor, *, block_size: int) -> Tensor:
    return pooling.global_average_pool(_from_blocks(x, block_size))


@_blocked("Upsample", "X:float -> Y:float")
def upsample_blocks(
    x: Tensor,
    *,
    block_size: int,
    node: Node,
    scales: Sequence[int],
    mode: str = "nearest",
    coordinate_transformation_mode: str = "asymmetric",
) -> Tensor:
    check_choice("mode", mode, ("nearest", "linear"))
    y = resize(
        _from_blocks(x, block_size),
        scales=constant(list(scales), F32),
        mode=mode,
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode="floor",
        cubic_coeff_a=0,
        exclude_outside=0,
        extrapolation_value=0,
        node=node,
    )
    return _to_blocks(y, block_size)
