"""Pools, over (batch, channels, *space)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.maths.arithmetic import power
from tensorkiln.maths.checks import check_at_least, check_rank, require_between
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.maths.windows import Window
from tensorkiln.primitives import Tensor, as_size, full, maximum, require, scatter, tabulate, where

# Up to so many taps along an axis, it is quicker to read the padding than to step around it.
_FEW_TAPS = 32
# In strides, a window from which one pass for each axis is the quicker.
_LEAST_OVERLAP = 4

Size = TypeVar("Size", bound=Dim)


@dataclass(frozen=True)
class _Sweep:
    """How an axis is read. `start` gives a place's first tap, as a position in the padded axis."""

    before: Dim
    after: Dim
    taps: Dim
    dilation: int
    start: Callable[[Dim], Dim]


@dataclass(frozen=True)
class Pool:
    """If it `overhangs`, its last places may reach beyond the padding. Unless it `rounds_up`, only a sole place can."""

    window: Window
    space: Shape
    places: Shape
    overhangs: bool
    rounds_up: bool

    @property
    def tap_axes(self) -> range:
        return range(1 + len(self.space), 1 + 2 * len(self.space))

    def _taps_before(self, axis: int, place: Dim, position: Dim) -> Dim:
        """How many of a place's taps come before a position in the padded axis."""
        distance = dims.maximum(position - place * self.window.strides[axis], 0)
        return dims.minimum(dims.ceildiv(distance, self.window.dilations[axis]), self.window.shape[axis])

    def _sweep(self, axis: int) -> _Sweep:
        """A window that may be wider than the image loses the taps that miss it: a pool costs what its image holds."""
        window, size = self.window, self.space[axis]
        taps, stride, dilation = window.shape[axis], window.strides[axis], window.dilations[axis]
        before, reach = window.before[axis], window.covered(self.places)[axis]
        if dims.at_most(taps, _FEW_TAPS) == 1 or dims.at_most(window.spans[axis], size) == 1:
            return _Sweep(before, dims.maximum(reach - before - size, 0), taps, dilation, lambda place: place * stride)
        spare = before + window.after[axis] - window.spans[axis]
        if before != 0 and (stride > _FEW_TAPS or dims.less(_FEW_TAPS, spare) == 1):
            return self._sliding_sweep(axis)
        # The places lie close together, so all lose the same taps, and addresses stay linear.
        first = self._taps_before(axis, dims.maximum(self.places[axis] - 1, 0), before)
        end = self._taps_before(axis, 0, before + size)
        lead = before - first * dilation
        after = dims.maximum(reach - (taps - end) * dilation - before - size, 0)
        after = after if self.rounds_up else dims.minimum(after, window.after[axis])
        offset = dims.maximum(-lead, 0)
        return _Sweep(dims.maximum(lead, 0), after, end - first, dilation, lambda place: place * stride + offset)

    def _sliding_sweep(self, axis: int) -> _Sweep:
        """Each place keeps as many taps as the image can hold, from the first that may meet it."""
        window, size = self.window, self.space[axis]
        taps, dilation, before = window.shape[axis], window.dilations[axis], window.before[axis]
        held = dims.clamp(dims.ceildiv(size, dilation), 1, taps)
        span = (held - 1) * dilation + 1

        def start(place: Dim) -> Dim:
            skipped = dims.minimum(self._taps_before(axis, place, before), taps - held)
            return dims.clamp(place * window.strides[axis] + skipped * dilation - before + span, 0, span + size)

        return _Sweep(span, span, held, dilation, start)

    def windows(self, x: Tensor, fill: float) -> Tensor:
        """The view (batch, *places, *taps, channels), with `fill` outside `x`. Taps that miss `x` may be left out."""
        rank = len(self.space)
        sweeps = [self._sweep(axis) for axis in range(rank)]
        before, after = [sweep.before for sweep in sweeps], [sweep.after for sweep in sweeps]
        padded = x.move_axis(1, -1).pad((0, *before, 0), (0, *after, 0), fill)

        def source(index: Shape) -> Shape:
            moves = zip(sweeps, index[1 : 1 + rank], index[1 + rank : -1], strict=True)
            return (index[0], *(sweep.start(place) + tap * sweep.dilation for sweep, place, tap in moves), index[-1])

        return padded.at((x.shape[0], *self.places, *(sweep.taps for sweep in sweeps), x.shape[1]), source)

    def reduce(self, combine: str, x: Tensor, fill: float) -> Tensor:
        return self.windows(x, fill).reduce(combine, self.tap_axes).move_axis(-1, 1)

    def along(self, axis: int) -> Pool:
        """Its part along one axis, of what those before have pooled."""

        def only(sizes: Sequence[Size], others: int) -> tuple[Size | int, ...]:
            return tuple(size if at == axis else others for at, size in enumerate(sizes))

        window, done, whole = self.window, self.places, self.space
        steps = only(window.strides, 1), only(window.dilations, 1)
        part = Window(only(window.shape, 1), *steps, only(window.before, 0), only(window.after, 0))
        return replace(
            self, window=part, space=(*done[:axis], *whole[axis:]), places=(*done[: axis + 1], *whole[axis + 1 :])
        )

    def taps_inside(self, axis: int, *, counts_padding: bool) -> Tensor:
        """For each place along an axis, how many of the window's taps count."""
        window, size = self.window, self.space[axis]
        start, end = window.before[axis], window.before[axis] + size
        start, end = (0, end + window.after[axis]) if counts_padding else (start, end)
        shape = (self.places[axis], *(1,) * (len(self.space) - 1 - axis))
        return tabulate(shape, lambda at: self._taps_before(axis, at[0], end) - self._taps_before(axis, at[0], start))


def place_pool(window: Window, space: Shape, *, rounds_up: bool = False) -> Pool:
    """Rounding down is towards zero, as in ONNX Runtime: a window too wide by less than a stride still has a place."""
    places, overhangs = [], rounds_up
    for size, start, end, span, stride in zip(
        space, window.before, window.after, window.spans, window.strides, strict=True
    ):
        room = start + size + end - span
        require(dims.less(-2 * stride, room), "a window of ", window.shape, " does not fit in the input ", space)
        if rounds_up:
            last = dims.ceildiv(room, stride)
            # A window that would start in the padding at the end is left out.
            never_starts_there = dims.never_negative(span - stride - end)
            count = last + (1 if never_starts_there else dims.less(last * stride, start + size))
        elif stride == 1 or dims.never_negative(room) or dims.never_negative(room - size + 1):
            count = room // stride + 1
        else:
            count, overhangs = dims.maximum(room // stride + 1, dims.less(-stride, room)), True
        places.append(as_size(count))
    return Pool(window, space, tuple(places), overhangs, rounds_up)


def max_pool(x: Tensor, pool: Pool) -> Tensor:
    """Wide windows that overlap are taken one axis at a time."""
    axes = zip(pool.window.shape, pool.window.strides, strict=True)
    is_separable = all(dims.at_most(_LEAST_OVERLAP * stride, taps) == 1 for taps, stride in axes)
    for each in map(pool.along, range(len(pool.space))) if is_separable else [pool]:
        x = each.reduce("max", x, x.dtype.lowest)
    return x


def positions_of_maxima(x: Tensor, maxima: Tensor, pool: Pool) -> Tensor:
    """Where in the flattened `x` each window's first maximum is: past the end, for one all in the padding."""
    seen, rank = pool.windows(x, x.dtype.lowest), len(pool.space)
    best = maxima.at(seen.shape, lambda index: (index[0], index[-1], *index[1 : 1 + rank]))
    positions = pool.windows(tabulate(x.shape, lambda index: dims.flatten_index(index, x.shape)), INT64.highest)
    return where(seen.equal(best) | is_nan(seen), positions, INT64.highest).min(pool.tap_axes).move_axis(-1, 1)


def average_pool(x: Tensor, pool: Pool, *, counts_padding: bool, counts_overhang: bool = False) -> Tensor:
    """What lies beyond the padding can count only if the padding does. With nothing to count it gives 0."""
    total, window = pool.reduce("add", x, 0), pool.window
    is_inside = not pool.overhangs and all(amount == 0 for amount in (*window.before, *window.after))
    if is_inside or (counts_padding and (counts_overhang or not pool.overhangs)):
        return total / dims.product(window.shape)
    count = total.like(1)
    for axis in range(len(pool.space)):
        count *= maximum(pool.taps_inside(axis, counts_padding=counts_padding), 1).cast(x.dtype)
    return total / count


def lp_pool(x: Tensor, pool: Pool, p: int) -> Tensor:
    return _root(pool.reduce("add", _power(x, p), 0), p)


def _power(x: Tensor, p: int) -> Tensor:
    check_at_least("p", p, 1)
    return power(abs(x), x.like(p))


def _root(x: Tensor, p: int) -> Tensor:
    return power(x, x.like(1 / p))


def _spatial_axes(x: Tensor) -> range:
    check_rank(x, 2, or_more=True)
    return range(2, x.rank)


def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keepdims=True)


def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial_axes(x), keepdims=True)


def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _root(_power(x, p).sum(_spatial_axes(x), keepdims=True), p)


def unpool(x: Tensor, positions: Tensor, shape: Shape) -> Tensor:
    """Zeros, with each element of `x` at its position in the flattened result."""
    positions = positions.conform(x.shape, "the indices")
    require_between(positions, dims.product(shape) - 1, "the index ")
    return scatter(full([dims.product(shape)], 0, x.dtype), x, lambda _: [positions]).reshape(shape)
