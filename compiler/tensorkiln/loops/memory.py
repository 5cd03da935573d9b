"""Loads and stores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import BOOL, INDEX, INT64, UINT8, DType, MemRefType
from tensorkiln.loops.registers import Operand, Register, machine_dtype

if TYPE_CHECKING:
    from tensorkiln.loops.builder import Builder

Position: TypeAlias = Register | Dim


@cache
def memory_type(dtype: DType) -> MemRefType:
    return MemRefType(machine_dtype(UINT8 if dtype is BOOL else dtype))


@dataclass(frozen=True, eq=False)
class Buffer:
    """The address of row-major elements. Index it with one flat position, or with one for each axis of `shape`."""

    build: Builder
    value: Value
    dtype: DType
    shape: Shape = ()

    def __getitem__(self, index: Position | tuple[Position, ...]) -> Register:
        return self.load(self._flatten(index))

    def __setitem__(self, index: Position | tuple[Position, ...], value: Operand) -> None:
        self.store(self._flatten(index), self.build.register(value, self.dtype))

    def _flatten(self, index: Position | tuple[Position, ...]) -> Position:
        if not isinstance(index, tuple):
            return index
        position: Position = 0
        for coordinate, size in zip(index, self.shape, strict=True):
            position = position * size + (coordinate.convert(INDEX) if isinstance(coordinate, Register) else coordinate)
        return position

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype is BOOL else self.dtype

    def load(self, position: Position, lanes: int = 1, mask: Register | None = None) -> Register:
        """Consecutive elements. Lanes that `mask` turns off touch no memory, and read as zero."""
        operands = self.build.address(self.value, position)
        name = "memref.load" if lanes == 1 else "vector.load"
        if mask is not None:
            name = "vector.maskedload"
            operands += [mask.value, self.build.constant(0, self._stored, lanes).value]
        return self.build.produce(name, operands, self._stored, lanes).convert(self.dtype)

    def load_in_order(self, position: Position, lanes: int = 1) -> Register:
        """LLVM moves other loads up to their neighbours in memory, even if it then runs out of registers."""
        operands = self.build.address(self.value, position)
        name = "memref.load" if lanes == 1 else "vector.load"
        return self.build.produce(name, operands, self.dtype, lanes, **{"tk.in_order": Unit()})

    def load_as(self, position: Position, dtype: DType, lanes: int = 1) -> Register:
        """The bytes from an element on, as another type, and in order."""
        (start,) = self.build.emit("tk.offset", self.build.address(self.value, position), [memory_type(dtype)])
        return Buffer(self.build, start, dtype).load_in_order(0, lanes)

    def gather(self, position: Position, offsets: Register, mask: Register | None = None) -> Register:
        build, lanes = self.build, offsets.lanes
        mask = build.constant(1, BOOL, lanes) if mask is None else mask
        operands = [build.index(position), offsets, mask, build.constant(0, self._stored, lanes)]
        values = [self.value, *(operand.value for operand in operands)]
        return build.produce("vector.gather", values, self._stored, lanes).convert(self.dtype)

    def store(self, position: Position, value: Register, mask: Register | None = None) -> None:
        assert value.dtype is self.dtype, f"storing {value.dtype} among {self.dtype}"
        address, stored = self.build.address(self.value, position), value.convert(self._stored).value
        if mask is None:
            self.build.emit("memref.store" if value.lanes == 1 else "vector.store", [stored, *address])
        else:
            self.build.emit("vector.maskedstore", [*address, mask.value, stored])

    def scatter(self, position: Position, offsets: Register, value: Register, mask: Register | None = None) -> None:
        mask = self.build.constant(1, BOOL, offsets.lanes) if mask is None else mask
        operands = [self.build.index(position), offsets, mask, value.convert(self._stored)]
        self.build.emit("vector.scatter", [self.value, *(operand.value for operand in operands)])

    def prefetch(self, position: Position, *, is_imminent: bool = False) -> None:
        """Into the second-level cache, or the first. Any position will do: a prefetch never faults."""
        self.build.emit("tk.prefetch", self.build.address(self.value, position), locality=3 if is_imminent else 2)

    def offset(self, position: Position, dtype: DType | None = None, shape: Shape = ()) -> Buffer:
        """The memory from `position` on, seen as `dtype`."""
        dtype = dtype or self.dtype
        value = self.build.shared("tk.offset", [self.value, self.build.index(position).value], memory_type(dtype), {})
        return Buffer(self.build, value, dtype, shape)

    def address(self) -> Register:
        """The address as a number, from which `Builder.memory_at` gives the memory back."""
        return self.build.produce("tk.address", [self.value], INT64)


class Variable:
    """A scalar that loops and branches may assign to. LLVM turns it into a register."""

    def __init__(self, initial: Register) -> None:
        self._cell = initial.build.stack(initial.dtype, 1)
        self.value = initial

    @property
    def value(self) -> Register:
        return self._cell[0]

    @value.setter
    def value(self, value: Operand) -> None:
        self._cell[0] = value
