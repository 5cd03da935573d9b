"""Runs a Winograd convolution a patch of the image at a time.

Its transformed tensors are more than twice the size of the image. Those of a patch stay in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tensorkiln.analysis.dataflow import POOLED_RANK, Dataflow
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.packing.winograd import TYPICAL_SIDE, Form, convolve_floats, depth_and_width, float_forms
from tensorkiln.primitives import Tensor, as_shape, tk, views
from tensorkiln.primitives.definitions import axis_name, axis_symbols
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.slicing import in_tiles
from tensorkiln.rewriting.walk import Rule, rewrite
from tensorkiln.targets.target import Target

# Fewer tiles than this do not fill the product's register tiles.
_MIN_TILES = 12
_MIN_PATCHES = 4
# So many tiles pay for reading any weights from memory.
_TILES_IN_PLANES = 96
# Writing an element to memory and reading it back, against streaming one weight.
_COST_OF_SPILLING = 5


def cut_into_patches(module: Operation, context: TargetContext) -> Operation:
    flow, target = Dataflow(entry_function(module).body), context.target
    ending_at: dict[Operation, Callable[[], Tensor]] = {}
    for conv, form in float_forms(module, target).items():
        if patch := _choose_patch(conv, form, target) or _whole_planes(conv, form):
            region = flow.epilogue(conv)
            shape = _covered_shape(conv, form, patch)
            if shape != views.shape_of(conv.result) and not _is_same_everywhere(region):
                region = [conv]
            convolve, is_exact = partial(convolve_floats, form, target), shape == views.shape_of(conv.result)
            pool = flow.pool(region[-1].result) if is_exact else []
            # Of two convolutions that are summed, the later takes the sum.
            if pool and (pooled := _pooled_patch(patch, views.shape_of(pool[0].result))):
                ending_at[pool[-1]] = partial(in_tiles, region + pool, pooled, range(POOLED_RANK), convolve)
            else:
                ending_at[region[-1]] = partial(_in_patches, region, patch, shape, convolve)
    return rewrite(
        module, tk.Primitive, lambda operation, _: ending_at[operation]() if operation in ending_at else None
    )


def _in_patches(region: list[Operation], patch: Shape, shape: Shape, convolve: Rule[Operation]) -> Tensor:
    covered = in_tiles(region, patch, range(len(shape)), convolve, as_shape(shape))
    return covered.at(views.shape_of(region[-1].result), lambda index: index)


def _pooled_patch(patch: Shape, split: Shape) -> Shape | None:
    """What a patch pools to, if it holds whole windows."""
    (_, rows, columns), (_, _, height, _, width, _) = patch, split
    return (1, rows // height, 1, columns // width) if rows % height == columns % width == 0 else None


def _covered_shape(conv: Operation, form: Form, patch: Shape) -> Shape:
    """Patches start on whole tiles, so that where two overlap they round alike. They may reach past the image."""
    shape, step = views.shape_of(conv.result), len(form.outputs)
    sides = zip(shape[-3:-1], patch[-2:], strict=True)
    return *shape[:-3], *(dims.maximum(dims.ceildiv(side, step) * step, least) for side, least in sides), shape[-1]


def _is_same_everywhere(region: list[Operation]) -> bool:
    """Whether the epilogue reads nothing that ends with the image."""
    inside = {operation.result for operation in region}
    indices = (
        views.pull(operand, axis_symbols(views.shape_of(operand)))[1]
        for operation in region[1:]
        for operand in operation.operands
        if operand not in inside
    )
    rank = tensor_type(region[0].result).rank
    return all(dims.symbols_of(*index).isdisjoint(map(axis_name, (rank - 3, rank - 2))) for index in indices)


def _choose_patch(conv: tk.Conv, form: Form, target: Target) -> Shape | None:
    step, points, shape = len(form.outputs), len(form.inputs) ** 2, views.shape_of(conv.result)
    leading, sides = shape[:-3], shape[-3:-1]
    down, across = (typical(dims.ceildiv(side, step), TYPICAL_SIDE) for side in sides)
    depth, channels = map(typical, depth_and_width(conv))
    most = target.l2_bytes // 2 // (points * (depth + channels) * F32.size)
    if most < _MIN_TILES or typical(dims.product(leading[1:])) * down * across < _MIN_PATCHES * most:
        return None
    # Each patch reads all the weights. That must cost less than writing its transformed tensors out and reading them.
    if depth * channels > _COST_OF_SPILLING * most * (depth + channels):
        return None
    # A square wastes the least on an image whose size is not known.
    across = _even_share(across, most) if isinstance(sides[1], int) else math.isqrt(most)
    down = _even_share(down, most // across) if isinstance(sides[0], int) else min(most // across, math.isqrt(most) + 1)
    return *(1 for _ in leading), down * step, across * step


def _whole_planes(conv: tk.Conv, form: Form) -> Shape | None:
    """Transformed, a whole volume would take ten times its memory."""
    (_, *planes, height, width, _), step = views.shape_of(conv.result), len(form.outputs)
    down, across = (dims.ceildiv(side, step) for side in (height, width))
    if not planes or dims.less(planes[0] * down * across, _MIN_PATCHES * _TILES_IN_PLANES) == 1:
        return None
    count = dims.ceildiv(_TILES_IN_PLANES, dims.maximum(down * across, 1))
    return 1, dims.minimum(count, planes[0]), down * step, across * step


def _even_share(count: int, most: int) -> int:
    return -(-count // -(-count // most))
