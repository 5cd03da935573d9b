"""Spends an error budget where it buys the most time. Squared errors of different products are taken to add up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from tensorkiln.flags import Precision
from tensorkiln.ir.attributes import Array
from tensorkiln.primitives import tk

# The usual squared error of each precision, over that of bf16.
_ROUGHNESS: Mapping[Precision, float] = {"f32": 0, "bf16": 1, "int8": 16, "int4": 1024}


@dataclass(frozen=True)
class Options:
    """The cycles that a product takes at each of its precisions, from f32 on.

    Each output's squared error has been `measured` at the narrowest, and perhaps at others.
    """

    cycles: Mapping[Precision, float]
    measured: dict[Precision, Array]

    def error_at(self, precision: Precision) -> Array:
        *_, narrowest = self.cycles
        if precision == "f32":
            return np.zeros_like(self.measured[narrowest])
        return self.measured.get(precision, self.measured[narrowest] * _ROUGHNESS[precision] / _ROUGHNESS[narrowest])


def fastest_within(options: Mapping[tk.Product, Options], squared_budget: float) -> dict[tk.Product, Precision]:
    """From the narrowest, each step widens the product that gives back the most error for its time."""
    chosen = {product: list(each.cycles)[-1] for product, each in options.items()}
    while (over := np.sum([options[x].error_at(at) for x, at in chosen.items()], 0) > squared_budget).any():

        def worth(step: tuple[tk.Product, Precision]) -> float:
            each, now, wider = options[step[0]], chosen[step[0]], step[1]
            if math.isinf(error := each.error_at(now)[over].sum()):
                return math.inf
            return float((error - each.error_at(wider)[over].sum()) / (each.cycles[wider] - each.cycles[now]))

        steps = [(x, wider) for x, now in chosen.items() for wider in takewhile(now.__ne__, options[x].cycles)]
        product, chosen[product] = max(steps, key=worth)
    return chosen
