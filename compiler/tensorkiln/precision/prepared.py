"""A product's weights as integers, and how its rows are brought to match."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from tensorkiln.formats import Format
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import INT8, UINT8
from tensorkiln.precision.rounding import Rounded, round_weights

# Its reciprocal, times a byte, is finite.
LEAST_RANGE = 1e-30
_PREFIX = "tk.prepared."


def levels(format: Format | None) -> tuple[int, int]:
    """The largest row element and the largest weight. Where the sums are short, the two share the shortfall."""
    if format is None or format.largest_weight is None:
        return int(UINT8.highest), int(INT8.highest)
    capacity = int(UINT8.highest) * format.largest_weight
    return capacity // math.isqrt(capacity // 2), math.isqrt(capacity // 2)


def whole_row_levels(format: Format | None) -> tuple[int, int]:
    """The same where the rows need their digits more, and the weights bear all of the shortfall."""
    return int(UINT8.highest), (format and format.largest_weight) or int(INT8.highest)


@dataclass(frozen=True)
class Prepared:
    """The product is about `(rows * gains + shifts) @ (values * scales) + bias`, with `steps` as in `Rounded`.

    With a `zero`, the rows are then in steps of one about it, and need no scale from the run.
    """

    values: Array
    scales: Array
    steps: Array | None = None
    gains: Array | None = None
    shifts: Array | None = None
    bias: Array | None = None
    zero: Array | None = None

    @classmethod
    def of(cls, rounded: Rounded, shape: Sequence[int], **rows: Array | None) -> Self:
        return cls(rounded.values.reshape(shape), rounded.scales, rounded.steps, **rows)

    @classmethod
    def without_data(cls, weights: Array, top: int, *, in_nibbles: bool) -> Self:
        matrix = weights.reshape(-1, weights.shape[-1])
        return cls.of(round_weights(matrix, top, in_nibbles=in_nibbles), weights.shape)

    @classmethod
    def noted_on(cls, product: Operation) -> Self | None:
        notes = {key.removeprefix(_PREFIX): x for key, x in product.attributes.items() if key.startswith(_PREFIX)}
        return cls(**{name: elements.read() for name, elements in notes.items()}) if notes else None

    def note_on(self, product: Operation) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        product.attributes |= {
            _PREFIX + name: Elements.of(np.asarray(x)) for name, x in arrays.items() if x is not None
        }
