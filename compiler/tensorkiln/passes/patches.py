"""Runs a Winograd convolution a patch of the image at a time.

Its transformed tensors are more than twice the size of the image. Those of a patch stay in the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.passes.context import Context
from tensorkiln.passes.dataflow import Dataflow
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.passes.slicing import in_tiles
from tensorkiln.passes.winograd import Form, convolve_floats, float_form
from tensorkiln.primitives import Tensor
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.target import Target

# Fewer tiles than this do not fill the product's register tiles.
_MIN_TILES = 12
_MIN_PATCHES = 4
# Writing an element to memory and reading it back, against streaming one weight.
_COST_OF_SPILLING = 5


def cut_into_patches(module: Operation, context: Context) -> Operation:
    flow, target = Dataflow(entry_function(module).body), context.target
    ending_at: dict[Operation, Callable[[], Tensor]] = {}
    for conv in (operation for operation in flow.operations if operation.name == "tk.conv"):
        if (form := float_form(conv, target)) and (patch := _choose_patch(conv, form, target)):
            region = flow.epilogue(conv)
            # Of two convolutions that are summed, the later takes the sum.
            ending_at[region[-1]] = partial(in_tiles, region, patch, range(4), partial(convolve_floats, form, target))
    return rewrite(module, lambda operation, _: ending_at[operation]() if operation in ending_at else None)


def _choose_patch(conv: Operation, form: Form, target: Target) -> tuple[int, int, int] | None:
    """Patches start on whole tiles, so that where two overlap they round alike."""
    height, width = tensor_type(conv.result).shape[1:3]
    if not isinstance(height, int) or not isinstance(width, int):
        return None
    step, points = len(form.outputs), len(form.inputs) ** 2
    depth, channels = tensor_type(conv.operands[1]).static_shape[-2:]
    most = target.l2_bytes // 2 // (points * (depth + channels) * F32.size)
    if height % step or width % step or most < _MIN_TILES or (height // step) * (width // step) < _MIN_PATCHES * most:
        return None
    # Each patch reads all the weights. That must cost less than writing its transformed tensors out and reading them.
    if depth * channels > _COST_OF_SPILLING * most * (depth + channels):
        return None
    across = _even_share(width // step, most)
    return 1, _even_share(height // step, most // across) * step, across * step


def _even_share(count: int, most: int) -> int:
    return -(-count // -(-count // most))
