"""Convolutions whose groups have too few channels to fill the vectors of a product."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.kernels import depthwise
from tensorkiln.packing.products import FEW_CHANNELS, is_finite, padding_after, stored
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.tensor import emit_like

# Along a row, each filter reads the image for itself.
_MOST_FILTERS = 3
_LEAST_VECTORS_IN_A_ROW = 4


def as_depthwise(conv: tk.Conv, x: Tensor, weights: Tensor, lanes: int) -> Tensor | None:
    """A channel that has a few filters of its own is repeated for each."""
    if depthwise.suits(conv, lanes):
        return _depthwise(conv, x, weights, conv.groups)
    *window, depth, width = weights.shape
    has_few_each = isinstance(width, int) and lanes <= width < lanes * conv.groups
    if not (depth == 1 and has_few_each and depthwise.is_short(window[-1]) and x.dtype is weights.dtype):
        return None
    repeated = x.at((*x.shape[:-1], width), lambda at: (*at[:-1], at[-1] // (width // conv.groups)))
    return _depthwise(conv, repeated, weights, width)


def _depthwise(conv: tk.Conv, x: Tensor, weights: Tensor, groups: Dim) -> Tensor:
    """Its kernel skips the padding. That is stored if a weight might make NaN of it, or if skipping it is slow."""
    before: Shape = (0,) * len(conv.before)
    after = before
    if weights.dtype.is_float and not is_finite(weights):
        before, after = conv.before, tuple(padding_after(conv))
    elif conv.format is None and depthwise.has_slow_edges(conv):
        before, after = ((*before[:-1], side[-1]) for side in (conv.before, padding_after(conv)))
    skipped = tuple(whole - part for whole, part in zip(conv.before, before, strict=True))
    padded = x.pad((0, *before, 0), (0, *after, 0), conv.zero)
    return emit_like(conv, [stored(padded), stored(weights)], before=skipped, groups=groups)


def along_rows(conv: tk.Conv, x: Tensor, weights: Tensor, lanes: int) -> Tensor | None:
    """A blur or an edge filter as a sum of products over planes, with the vectors along their rows."""
    (batch, *outer, places, width), (*window, depth, _) = views.shape_of(conv.result), weights.shape
    is_thin = dims.less(x.shape[-1], FEW_CHANNELS) == 1 and dims.at_most(width, min(_MOST_FILTERS, lanes - 1)) == 1
    is_long = conv.strides[-1] == 1 and dims.less(places, _LEAST_VECTORS_IN_A_ROW * lanes) != 1
    if not (is_thin and is_long and x.dtype.is_float and x.dtype is weights.dtype and 0 not in weights.shape):
        return None
    planes = stored(x.move_axis(-1, 1).pad((0, 0, *conv.before), (0, 0, *padding_after(conv))))
    shape, first = (batch, width, *outer, depth, *window, places), 2 + len(outer)

    def pixel(at: Shape) -> Shape:
        moves = zip((*at[2:first], at[-1]), conv.strides, at[first + 1 : -1], conv.dilations, strict=True)
        channel = at[1] // (width // conv.groups) * depth + at[first]
        return at[0], channel, *(place * stride + tap * gap for place, stride, tap, gap in moves)

    terms = planes.at(shape, pixel) * weights.at(shape, lambda at: (*at[first + 1 : -1], at[first], at[1]))
    return terms.sum(range(first, len(shape) - 1)).move_axis(1, -1)
