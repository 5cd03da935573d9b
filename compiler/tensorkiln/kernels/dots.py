"""The instructions that multiply small integers, a word of them in each lane, and add the products exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tensorkiln.ir.types import INT8, INT16, UINT8, DType
from tensorkiln.loops.registers import Register
from tensorkiln.targets.target import Target


@dataclass(frozen=True)
class Instruction:
    """`features` is what it needs at each vector width, and `temporaries` the registers beyond its operands.

    `speed` is its products in a cycle, over those of f32.
    """

    name: str
    features: Mapping[int, str]
    rows: DType
    weights: DType
    temporaries: int
    speed: float
    saturates: bool = False

    @property
    def group(self) -> int:
        return 4 // self.rows.size

    def is_on(self, target: Target) -> bool:
        return self.features.get(target.vector_bytes) in target.enabled_features


WORDS = Instruction("pmaddwd", {16: "sse2", 32: "avx2", 64: "avx512bw"}, INT16, INT16, 1, 1)
# The fastest first.
INSTRUCTIONS = (
    Instruction("vpdpbusd", {32: "avxvnni", 64: "avx512vnni"}, UINT8, INT8, 0, 4),
    Instruction("sdot", {16: "dotprod"}, INT8, INT8, 0, 4),
    Instruction("pmaddubsw", {16: "ssse3", 32: "avx2", 64: "avx512bw"}, UINT8, INT8, 2, 4 / 3, saturates=True),
    WORDS,
)


def registers_for(instruction: str | None) -> int | None:
    return next((entry.temporaries for entry in INSTRUCTIONS if entry.name == instruction), None)


def multiply_add(instruction: str | None, row: Register, weights: Register, total: Register) -> Register:
    return (
        row.fma(weights, total) if instruction is None else row.apply("tk.dot", weights, total, instruction=instruction)
    )
