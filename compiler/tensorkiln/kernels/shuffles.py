"""Lanes that read nearby elements in a fixed pattern take one load and a shuffle, which is far cheaper than a gather.

That covers small strides, reversals and repeats.
"""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dim_arrays import evaluate_dim
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL
from tensorkiln.kernels.kernel import Lanes
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register

# One instruction picks lanes from this many registers.
_MAX_VECTORS = 2


def load_nearby(buffer: Buffer, start: Dim, spread: Dim, lanes: Lanes) -> Register | None:
    """The elements at `start + spread`, if that suits. It touches no memory that a gather would not."""
    # Few targets have masked loads of narrower elements.
    if dims.symbols_of(spread) != dims.symbols_of(lanes.symbol) or buffer.dtype.size not in (4, 8):
        return None
    offsets = [int(evaluate_dim(spread, {str(lanes.symbol): lane})) for lane in range(lanes.count)]
    lowest = min(offsets)
    picks = tuple(offset - lowest for offset in offsets)
    width, readers = max(1 << max(picks).bit_length(), 2), {pick: lane for lane, pick in enumerate(picks)}
    if width > _MAX_VECTORS * lanes.count or (lanes.mask is not None and len(readers) < lanes.count):
        return None
    if lanes.mask is None:
        mask = buffer.build.vector(tuple(at in readers for at in range(width)), BOOL)
    else:
        unused = buffer.build.constant(0, BOOL, lanes.count)
        mask = lanes.mask.shuffle(unused, tuple(readers.get(at, lanes.count) for at in range(width)))
    loaded = buffer.load(start + lowest, width, None if lanes.mask is None and len(readers) == width else mask)
    return loaded.shuffle(loaded, picks)
