"""What the normalisations share. A variance is taken in two passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.composites.definition import composite
from tensorkiln.composites.softmax import check_rows
from tensorkiln.ir import dims
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives import Tensor, sqrt, tk
from tensorkiln.primitives.definitions import expect
from tensorkiln.primitives.tensor import emit

# So many members fill the vectors by themselves.
_LONG_GROUP = 32


def standardise(x: Tensor, axes: Iterable[int], epsilon: float, *, centres: bool = True) -> Tensor:
    """`x` with a mean square of 1, and if it `centres` a mean of 0."""
    chosen = tuple(sorted({x.axis(axis) for axis in axes}))
    return emit(tk.Standardise, [x], axes=chosen, epsilon=float(x.dtype.numpy.type(epsilon)), centres=centres)


def inverse_spread(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """One over the root mean square, shaped to broadcast against `x`."""
    return 1 / sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def _rule(x: TensorType, *, axes: Sequence[int], epsilon: float, centres: bool, result: object) -> TensorType:
    check_rows(x, axes)
    expect(isinstance(epsilon, float), "its epsilon must be a float")
    return x


@composite(tk.Standardise, _rule)
def _standardise(x: Tensor, *, axes: Sequence[int], epsilon: float, centres: bool, result: object) -> Tensor:
    if centres and _has_short_groups(x, axes):
        return _in_short_groups(x, axes[:-1], epsilon)
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * inverse_spread(x, axes, epsilon)


def _has_short_groups(x: Tensor, axes: Sequence[int]) -> bool:
    """Whether it is (..., groups, members), with several of each, as a channels-last group normalisation has it."""
    if len(axes) < 2 or axes[-1] != x.rank - 1 or axes[-2] == x.rank - 2:
        return False
    return all(isinstance(size, int) and size > 1 for size in x.shape[-2:]) and dims.less(x.shape[-1], _LONG_GROUP) == 1


def _in_short_groups(x: Tensor, space: Sequence[int], epsilon: float) -> Tensor:
    """Each channel is first summed alone, so that vectors reach across the groups, and a pixel is read once a pass."""
    *leading, groups, members = x.shape
    pixels, count = x.reshape((*leading, groups * members)), dims.product(x.shape[axis] for axis in space) * members

    def mean(terms: Tensor) -> Tensor:
        sums = terms.sum(space[-1], keepdims=True).sum(space[:-1], keepdims=True)
        grouped = sums.reshape((*sums.shape[:-1], groups, members))
        means = (grouped.sum(-1, keepdims=True) / count).broadcast_to(grouped.shape)
        return emit(tk.Copy, [means]).reshape(sums.shape)

    centre = mean(pixels)
    # The other way round, the differences would be shared with the result's, and so stored.
    below = centre - pixels
    return ((pixels - centre) * (1 / sqrt(mean(below * below) + epsilon))).reshape(x.shape)
