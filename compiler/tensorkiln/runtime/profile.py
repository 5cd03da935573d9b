"""What a model compiled with `--profile` has measured of itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KernelProfile:
    """`nodes` are the model's nodes that the kernel computes. `bytes` counts its operands and results once a call."""

    name: str
    nodes: tuple[str, ...]
    calls: int
    seconds: float
    operations: int
    bytes: int


def total_profile(kernels: Sequence[Mapping[str, Any]], contexts: Sequence[list[list[int]]]) -> list[KernelProfile]:
    totals = []
    for number, kernel in enumerate(kernels):
        rows = [[0] * 4, *(rows[number] for rows in contexts if number < len(rows))]
        calls, nanoseconds, operations, size = map(sum, zip(*rows, strict=True))
        totals.append(KernelProfile(kernel["name"], tuple(kernel["nodes"]), calls, nanoseconds / 1e9, operations, size))
    return totals
