"""What the functions of a module must agree on: names, the types of values, and the slots of memory."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensorkiln.diagnostics import Findings, UnsupportedError
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.dialects.rules import types_of
from tensorkiln.ir.dims import MAX_SIZE
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.types import (
    BF16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    DTYPES,
    F16,
    F32,
    F64,
    INDEX,
    DType,
    Kind,
    MemRefType,
    Type,
    VectorType,
    element_of,
)
from tensorkiln.passes.legalise.aliasing import Aliasing
from tensorkiln.passes.legalise.frames import stack_needs

MAX_LANES = 256


class Plan:
    def __init__(self, module: Operation, demotes: bool) -> None:
        self.symbols = {str(member.attributes["sym_name"]): member for member in module.body.operations}
        self.aliasing = Aliasing(module, self.symbols)
        self.stack_needs = stack_needs(self.symbols)
        self.weights: dict[Operation, Elements] = {}
        self._demotes = demotes
        self._names = {name: f"function{number}.{name[:40]}" for number, name in enumerate(self.symbols)}
        operations = list(module.walk())
        uses = (use for use in operations if use.name == "memref.get_global" and use.result in self.aliasing.written)
        variables = dict.fromkeys(self.symbols[use.attributes["name"].name] for use in uses)
        self.variables = {variable: number for number, variable in enumerate(variables)}
        allocations = (each for each in operations if each.name in ("memref.alloc", "memref.alloca"))
        self.allocations = {allocation: number for number, allocation in enumerate(allocations)}

    def name_of(self, function: str) -> str:
        """No name that a user chooses can be taken for one of the runtime's or of LLVM's."""
        return self._names[function]

    def scalar(self, dtype: DType) -> DType:
        """A complex number is only ever moved, and travels as its bits."""
        if dtype.kind in (Kind.SIGNED, Kind.UNSIGNED, Kind.COMPLEX):
            return DTYPES[f"i{dtype.bits}"]
        return F32 if dtype is F64 and self._demotes else dtype

    def stored(self, dtype: DType) -> DType:
        """A boolean takes a byte in memory."""
        return DTYPES["i8"] if dtype is BOOL else self.scalar(dtype)

    def register(self, type: Type) -> Type:
        dtype = self.scalar(element_of(type))
        return VectorType(dtype, type.shape) if isinstance(type, VectorType) else dtype

    def flat_types(self, types: Iterable[Type]) -> list[Type]:
        """A memref travels as its address and then its dynamic sizes."""
        flat: list[Type] = []
        for type in types:
            if isinstance(type, MemRefType):
                flat += [MemRefType(self.stored(type.dtype)), *[INDEX] * type.shape.count(None)]
            else:
                flat.append(self.register(type))
        return flat


def check_types(module: Operation, findings: Findings) -> None:
    seen: set[Type] = set()
    for operation in module.walk():
        arguments = (argument for block in operation.blocks() for argument in block.arguments)
        for type in types_of([*arguments, *operation.results]):
            if type not in seen and not _is_supported(type):
                message = f"values of the type '{format_type(type)}' cannot be compiled"
                help = (
                    f"use integers of up to 64 bits, f16, bf16, f32, f64, vectors of up to {MAX_LANES} of them in "
                    "one dimension, and memrefs with the default layout"
                )
                findings.reject(UnsupportedError("unsupported-type", message, help=help), operation.location)
            seen.add(type)


def _is_supported(type: Type) -> bool:
    if not isinstance(type, DType | VectorType | MemRefType):
        return False
    dtype = element_of(type)
    is_whole = dtype in (BOOL, F16, BF16, F32, F64) or (dtype.is_integer and dtype.bits in (8, 16, 32, 64))
    is_whole |= dtype in (COMPLEX64, COMPLEX128) and not isinstance(type, VectorType)
    if isinstance(type, MemRefType):
        return is_whole and math.prod(size or 1 for size in type.shape) <= MAX_SIZE
    is_number = is_whole or (dtype.kind is Kind.SIGNLESS and dtype.bits < 64)
    return is_number and (isinstance(type, DType) or (len(type.shape) == 1 and type.shape[0] <= MAX_LANES))
