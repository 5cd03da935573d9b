"""Lanes that read nearby elements in a fixed pattern take one load and a shuffle, which is far cheaper than a gather.

That covers small strides, reversals and repeats.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from tensorkiln.ir import dims
from tensorkiln.ir.dim_arrays import evaluate_dim
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL
from tensorkiln.kernels.kernel import Lanes
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register

# One instruction picks lanes from this many registers.
_MAX_VECTORS = 2
_SHORTEST_RUN = 4


def concatenated(vectors: Sequence[Register]) -> Register:
    """The last is repeated up to a power of two, since LLVM passes any other length between blocks lane by lane."""
    while len(vectors) > 1:
        pairs = (vectors[at : at + 2] for at in range(0, len(vectors), 2))
        vectors = [pair[0].shuffle(pair[-1], tuple(range(2 * pair[0].lanes))) for pair in pairs]
    return vectors[0]


def _offsets(spread: Dim, lanes: Lanes) -> list[int]:
    return [int(evaluate_dim(spread, {str(lanes.symbol): lane})) for lane in range(lanes.count)]


def store_in_runs(buffer: Buffer, start: Dim, spread: Dim, lanes: Lanes, value: Register) -> bool:
    """Stores a long vector that crosses panels, a panel's part at a time. Says whether that suits."""
    if dims.symbols_of(spread) != dims.symbols_of(lanes.symbol):
        return False
    offsets = _offsets(spread, lanes)
    runs = [tuple(run) for _, run in groupby(range(lanes.count), lambda lane: offsets[lane] - lane)]
    if min(map(len, runs)) < _SHORTEST_RUN:
        return False
    for run in runs:
        mask = None if lanes.mask is None else lanes.mask.shuffle(lanes.mask, run)
        buffer.store(start + offsets[run[0]], value.shuffle(value, run), mask)
    return True


def load_nearby(buffer: Buffer, start: Dim, spread: Dim, lanes: Lanes) -> Register | None:
    """The elements at `start + spread`, if that suits. It touches no memory that a gather would not."""
    # Few targets have masked loads of narrower elements.
    if dims.symbols_of(spread) != dims.symbols_of(lanes.symbol) or buffer.dtype.size not in (4, 8):
        return None
    offsets = _offsets(spread, lanes)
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
