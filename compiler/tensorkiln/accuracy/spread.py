"""The scale of an output's values, which neither huge values nor a common offset may inflate.

Values of unlike size, such as logits and their masks, are parted into bands. Each has its own centre.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorkiln.ir.attributes import Array

# Bands part where the next magnitude is this many times the last, if chance gives such a leap once in `_ODDS` at most.
_LEAP, _ODDS = 8.0, 1000.0
# Magnitudes this close count as repeats, as those of a mask are.
_REPEAT = 1.02
# Fewer values than this may lie together by chance, and so show an offset only if they lie very close.
_FEW = 5
# A value further from the centre than this many median distances adds no more to the spread.
_OUTLYING = 10.0
# Bands within bands, as with a mask on top of an offset.
_DEPTH = 2


@dataclass(frozen=True)
class Band:
    """The values from `low` to `high` that no earlier band holds.

    `spread` is the root mean square of their distances from `centre`, each cut off at `cap`. `reach` is the largest.
    """

    low: float
    high: float
    centre: float
    spread: float
    cap: float
    reach: float


def find_bands(values: Array, *, zero: float, step: float, resolution: float, usual_spread: float) -> list[Band]:
    """The ordinary values come first. They are all finite, and no nearer each other than `step`, or `resolution` of
    their size. `zero` stands for nought.
    """

    def part(members: Array, origin: float, depth: int) -> Iterator[Band]:
        # No value below 1 is huge: probabilities have a wide range of their own.
        grain = max(1.0, step, resolution * abs(origin))
        crowd = np.count_nonzero(members != origin) / 4
        for position, group in enumerate(_split_at_leaps(members, origin, grain)):
            has_offset = group.size >= _FEW and (position == 0 or group.size >= crowd) and group.min() < group.max()
            centre = _lower_median(group) if has_offset else zero
            if has_offset and depth < _DEPTH:
                yield from part(group, centre, depth + 1)
            elif group.size >= _FEW:
                yield _measure(group, centre, grain, 0.0)
            else:
                band = _measure(group, centre, grain, usual_spread)
                # Values that differ only in their last bits are repeats of one.
                are_distinct = band.high - band.low > resolution * abs(band.high)
                yield _narrowed(band, group, max(grain, usual_spread)) if position == 0 and are_distinct else band

    return list(part(values, zero, 1)) if values.size else []


def _split_at_leaps(values: Array, origin: float, grain: float) -> list[Array]:
    distances = np.abs(values - origin)
    if distances.max() < _LEAP * grain:
        return [values]
    ordered = np.sort(distances)
    sizes = np.maximum(ordered, grain)
    edges, start = [], int(np.searchsorted(ordered, 0, side="right"))
    for first in (np.flatnonzero(sizes[1:] >= _LEAP * sizes[:-1]) + 1).tolist():
        repeats = int(np.searchsorted(sizes, sizes[first] * _REPEAT, side="right")) - first - 1
        witnesses = max(first - start, 1) + repeats
        if witnesses * math.log(sizes[first] / sizes[first - 1]) >= math.log(_ODDS):
            edges.append(ordered[first])
            start = first
    places = np.searchsorted(edges, distances, side="right")
    return [values[places == place] for place in range(len(edges) + 1)]


def _measure(values: Array, centre: float, grain: float, least: float) -> Band:
    distances = np.abs(values - centre)
    reach = float(distances.max())
    typical = _lower_median(distances[distances > 0]) if reach else 0.0
    cap = min(reach, max(grain, _OUTLYING * typical))
    spread = cap * math.sqrt(np.mean(np.square(np.minimum(distances / cap, 1)))) if cap else 0.0
    return Band(float(values.min()), float(values.max()), centre, *(max(size, least) for size in (spread, cap, reach)))


def _narrowed(band: Band, values: Array, least: float) -> Band:
    """Chance puts n values within a share r of their spread about once in r^(1-n) times, which bounds the spread."""
    most = max((band.high - band.low) * _ODDS ** (1 / (values.size - 1)), least)
    return Band(band.low, band.high, _lower_median(values), most, most, most) if most < band.spread else band


def _lower_median(values: Array) -> float:
    """One of the values, and so never in the gap between two crowds."""
    middle = (values.size - 1) // 2
    return float(np.partition(values, middle)[middle])
