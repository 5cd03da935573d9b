"""The instructions that multiply small integers, a word of them in each lane, and add the products exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorkiln.ir.types import INT8, INT16, INT32, UINT8, DType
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
# Weights that are stored as bytes, and widened as they are loaded.
WIDENED_BYTES = replace(WORDS, name="pmovsxbw+pmaddwd", weights=INT8, features={32: "avx2", 64: "avx512bw"})
# The fastest first.
INSTRUCTIONS = (
    Instruction("vpdpbusd", {32: "avxvnni", 64: "avx512vnni"}, UINT8, INT8, 0, 4),
    Instruction("sdot", {16: "dotprod"}, INT8, INT8, 0, 4),
    Instruction("pmaddubsw", {16: "ssse3", 32: "avx2", 64: "avx512bw"}, UINT8, INT8, 2, 4 / 3, saturates=True),
    WIDENED_BYTES,
    WORDS,
)


def registers_for(instruction: str | None) -> int | None:
    return next((entry.temporaries for entry in INSTRUCTIONS if entry.name == instruction), None)


def lane_of_weights(instruction: str | None, sums: DType) -> DType:
    """The type that one lane's share of a step's weights is loaded as."""
    return INT16 if instruction == WIDENED_BYTES.name else sums


def multiply_add(instruction: str | None, row: Register, weights: Register, total: Register) -> Register:
    if instruction is None:
        return row.fma(weights, total)
    if instruction == WIDENED_BYTES.name:
        instruction, weights = WORDS.name, weights.apply("tk.widen_bytes", result=INT32)
    return row.apply("tk.dot", weights, total, instruction=instruction)
