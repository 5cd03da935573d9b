"""A compiled model, before it is linked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.codegen.weights import Blob
from tensorkiln.runtime.signature import Signature
from tensorkiln.targets.platforms import Platform, find_platform
from tensorkiln.targets.target import Target

# Code reaches its library's data by 32-bit offsets, and so does the rest of a program that links it statically.
LARGEST_EMBEDDED_WEIGHTS = 1536 << 20


@dataclass(frozen=True)
class Program:
    """`objects` define `tk_main`, and their other global symbols also start with `tk_`."""

    objects: Sequence[bytes]
    weights: Blob
    signature: Signature
    target: Target
    name: str = "model"
    external_weights: bool = False

    @property
    def platform(self) -> Platform:
        return find_platform(self.target.triple)

    @property
    def weights_bytes(self) -> int:
        return self.weights.size

    @property
    def has_weights_file(self) -> bool:
        return self.external_weights or self.weights_bytes > LARGEST_EMBEDDED_WEIGHTS
