"""Spends an error budget where it buys the most time. Squared errors of different products are taken to add up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.flags import Precision
from tensorkiln.ir.attributes import Array
from tensorkiln.primitives import tk

# The squared error of each precision, over that of bf16. Only a product's narrowest is measured.
_ROUGHNESS: Mapping[Precision, float] = {"f32": 0, "bf16": 1, "int8": 16, "int4": 1024}


@dataclass(frozen=True)
class Options:
    """The cycles that a product takes at each of its precisions, from f32 on, and each output's error at the last."""

    cycles: Mapping[Precision, float]
    squared_errors: Array

    def error_at(self, precision: Precision) -> Array:
        *_, narrowest = self.cycles
        if precision == "f32":
            return np.zeros_like(self.squared_errors)
        return self.squared_errors * _ROUGHNESS[precision] / _ROUGHNESS[narrowest]


def fastest_within(options: Mapping[tk.Product, Options], squared_budget: float) -> dict[tk.Product, Precision]:
    """From the narrowest, each step widens the product that gives back the most error for its time."""
    ladders: dict[tk.Product, Sequence[Precision]] = {product: list(each.cycles) for product, each in options.items()}
    while (over := np.sum([options[x].error_at(at[-1]) for x, at in ladders.items()], 0) > squared_budget).any():

        def worth(product: tk.Product) -> float:
            (*_, wider, now), each = ladders[product], options[product]
            if math.isinf(error := each.error_at(now)[over].sum()):
                return math.inf
            return float((error - each.error_at(wider)[over].sum()) / (each.cycles[wider] - each.cycles[now]))

        chosen = max((product for product, ladder in ladders.items() if len(ladder) > 1), key=worth)
        ladders[chosen] = ladders[chosen][:-1]
    return {product: ladder[-1] for product, ladder in ladders.items()}
