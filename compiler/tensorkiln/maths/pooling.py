"""Pools, over (batch, channels, *space)."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.types import INT64
from tensorkiln.maths.arithmetic import power
from tensorkiln.maths.checks import check_at_least, check_rank, require_between
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.maths.windows import Window
from tensorkiln.primitives import Tensor, as_size, full, maximum, require, scatter, tabulate, where
from tensorkiln.primitives.functions import windows_at


@dataclass(frozen=True)
class Pool:
    """If it `overhangs`, its last places may reach beyond the padding."""

    window: Window
    space: Shape
    places: Shape
    overhangs: bool

    @property
    def tap_axes(self) -> range:
        return range(1 + len(self.space), 1 + 2 * len(self.space))

    def windows(self, x: Tensor, fill: float) -> Tensor:
        """The view (batch, *places, *window, channels), with `fill` outside `x`."""
        window = self.window
        axes = zip(window.covered(self.places), window.before, self.space, strict=True)
        after = [dims.maximum(covered - start - size, 0) for covered, start, size in axes]
        padded = x.move_axis(1, -1).pad((0, *window.before, 0), (0, *after, 0), fill)
        return windows_at(padded, self.places, window.shape, window.strides, window.dilations)

    def reduce(self, combine: str, x: Tensor, fill: float) -> Tensor:
        return self.windows(x, fill).reduce(combine, self.tap_axes).move_axis(-1, 1)

    def taps_inside(self, axis: int, *, counts_padding: bool) -> Tensor:
        """For each place along an axis, how many of the window's taps count."""
        window, size = self.window, self.space[axis]
        start, end = window.before[axis], window.before[axis] + size
        start, end = (0, end + window.after[axis]) if counts_padding else (start, end)

        def is_inside(index: Shape) -> Dim:
            position = index[1] * window.strides[axis] + index[0] * window.dilations[axis]
            return dims.at_most(start, position) * dims.less(position, end)

        counts = tabulate((window.shape[axis], self.places[axis]), is_inside).sum(0)
        return counts.reshape((counts.count, *(1,) * (len(self.space) - 1 - axis)))


def place_pool(window: Window, space: Shape, *, rounds_up: bool = False) -> Pool:
    if not rounds_up:
        return Pool(window, space, window.places(space), overhangs=False)
    places = []
    for size, start, end, span, stride in zip(
        space, window.before, window.after, window.spans, window.strides, strict=True
    ):
        last = dims.ceildiv(start + size + end - span, stride)
        require(dims.at_most(-1, last), "a window of ", window.shape, " does not fit in the padded input ", space)
        # A window that would start in the padding at the end is left out.
        never_starts_there = dims.never_negative(span - stride - end)
        places.append(as_size(last + (1 if never_starts_there else dims.less(last * stride, start + size))))
    return Pool(window, space, tuple(places), overhangs=True)


def max_pool(x: Tensor, pool: Pool) -> Tensor:
    return pool.reduce("max", x, x.dtype.lowest)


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
