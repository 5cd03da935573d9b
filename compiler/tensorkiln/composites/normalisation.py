"""What the normalisations share. A variance is taken in two passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.composites.definition import composite
from tensorkiln.composites.softmax import check_rows
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives import Tensor, sqrt, tk
from tensorkiln.primitives.definitions import expect
from tensorkiln.primitives.tensor import emit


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
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * inverse_spread(x, axes, epsilon)
