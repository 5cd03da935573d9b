"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64
from tensorkiln.maths.axes import by_axis
from tensorkiln.maths.checks import requested_shape
from tensorkiln.maths.working_types import zero_of
from tensorkiln.primitives import Tensor, arange, as_size, concat, floor, minimum, require


def pad_axes(x: Tensor, axes: Sequence[Dim], amounts: Sequence[Dim], mode: str, value: Tensor | None = None) -> Tensor:
    """`amounts` holds what goes before each of `axes`, and then what goes after each. Negative ones crop first.

    The `mode` is "constant", "edge", "reflect" or "wrap".
    """
    is_sane = dims.product(dims.less(-dims.MAX_SIZE, amount) * dims.less(amount, dims.MAX_SIZE) for amount in amounts)
    require(is_sane, "the pads ", amounts, " are larger than any tensor", code="bad-operand")
    before, after = (by_axis(axes, side, [0] * x.rank) for side in (amounts[: len(axes)], amounts[len(axes) :]))
    shape = requested_shape([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)])
    if mode == "constant":
        return x.pad(before, after, zero_of(x.dtype) if value is None else value)
    sources: dict[int, Tensor] = {}
    for axis, (start, end) in enumerate(zip(before, after, strict=True)):
        kept = as_size(x.shape[axis] + dims.minimum(start, 0) + dims.minimum(end, 0), "the size left by cropping")
        x = x.slice(axis, dims.maximum(-start, 0), kept)
        if not (dims.never_negative(-start) and dims.never_negative(-end)):
            position = arange(shape[axis], axis=axis, rank=x.rank) - dims.maximum(start, 0)
            # A gather clamps its indices, which is all that `edge` needs.
            sources[axis] = position if mode == "edge" else _FOLDS[mode](position.cast(F64), kept)

    def gathered(length: Dim, sources: Mapping[int, Tensor]) -> Tensor:
        return x.at((*shape[:-1], length), lambda index: [sources.get(axis, at) for axis, at in enumerate(index)])

    if (columns := sources.pop(x.rank - 1, None)) is None:
        return gathered(shape[-1], sources) if sources else x.conform(shape)
    # Only the ends of a row need gathering. Its middle moves as vectors.
    left, right = dims.maximum(before[-1], 0), dims.maximum(after[-1], 0)
    ends = [
        gathered(length, {**sources, x.rank - 1: columns.slice(-1, start, length)})
        for start, length in ((0, left), (left + x.shape[-1], right))
    ]
    return concat([ends[0], gathered(x.shape[-1], sources), ends[1]], -1).conform(shape)


def fit_centred(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Cropped, or padded with zeros, on both sides. The end has the larger share of an odd amount."""
    growth = [new - old for new, old in zip(shape, x.shape, strict=True)]
    before = [dims.choose(dims.less(extra, 0), -(-extra // 2), extra // 2) for extra in growth]
    return x.pad(before, [extra - start for extra, start in zip(growth, before, strict=True)], zero_of(x.dtype))


def fit_last_axis(x: Tensor, size: Dim) -> Tensor:
    """Cropped, or padded with zeros, at the end."""
    return x.pad((0,) * x.rank, (*(0,) * (x.rank - 1), size - x.shape[-1]))


def wrap(position: Tensor, size: Dim) -> Tensor:
    """Whole numbers, held as floats, brought into `range(size)` as on a ring."""
    period = dims.maximum(size, 1)
    return position - floor(position / period) * period


def reflect(position: Tensor, size: Dim, *, repeats_edge: bool = False) -> Tensor:
    """The same, as between two mirrors."""
    period = 2 * size if repeats_edge else 2 * size - 2
    wrapped = wrap(position, period)
    return minimum(wrapped, wrapped.like(period - repeats_edge) - wrapped)


_FOLDS = {"wrap": wrap, "reflect": reflect}
