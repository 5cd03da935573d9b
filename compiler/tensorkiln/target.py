"""The machine that generated code is for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """`features` is in LLVM's spelling. The other figures are all that the kernel generator knows of a machine."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    has_f16_conversion: bool
    l1_bytes: int
    l2_bytes: int
