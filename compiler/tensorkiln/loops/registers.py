"""Scalars and vectors in registers, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from tensorkiln.ir.attributes import DenseArray, OpaqueAttribute
from tensorkiln.ir.dialects.arith import PREDICATES
from tensorkiln.ir.dims import Expr
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import BOOL, DTYPES, F32, F64, I32, I64, INDEX, DType, Kind, Type, VectorType

if TYPE_CHECKING:
    from tensorkiln.loops.builder import Builder

_HELD_BY_EVERY_INTEGER = frozenset(range(128))


@cache
def machine_dtype(dtype: DType) -> DType:
    """What holds a value in a register. A type that has no arithmetic of its own travels as its bits."""
    return dtype if dtype in (F32, F64, BOOL, INDEX) else DTYPES[f"i{8 * dtype.size}"]


@cache
def register_type(dtype: DType, lanes: int) -> Type:
    return dtype if lanes == 1 else VectorType(dtype, (lanes,))


@dataclass(eq=False, slots=True)
class Register:
    """An SSA value that remembers its `dtype`, which the signless IR does not. A scalar broadcasts as needed."""

    build: Builder
    value: Value
    dtype: DType
    lanes: int = 1
    constant: float | None = None

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until run time: use `select` or `Builder.when`")

    def like(self, operand: Operand) -> Register:
        """`operand` as a register of this type."""
        if isinstance(operand, Expr):
            operand = self.build.index(operand)
        if not isinstance(operand, Register):
            return self.build.constant(operand, self.dtype)
        return operand.convert(self.dtype) if INDEX in (operand.dtype, self.dtype) else operand

    def apply(self, name: str, *others: Operand, result: DType | None = None, **attributes: object) -> Register:
        operands, lanes = [self, *map(self.like, others)], 1
        for operand in operands:
            assert operand.dtype is self.dtype, f"{name} of {self.dtype} and {operand.dtype}"
            lanes = max(lanes, operand.lanes)
        return self.build.pure(name, [x.splat(lanes) for x in operands], result or self.dtype, lanes, attributes)

    def _by_kind(self, real: str, signed: str, unsigned: str | None = None) -> str:
        is_unsigned = unsigned is not None and self.dtype.kind in (Kind.UNSIGNED, Kind.BOOL)
        return real if self.dtype.is_float else str(unsigned) if is_unsigned else signed

    def __add__(self, other: Operand) -> Register:
        return self.apply(self._by_kind("arith.addf", "arith.addi"), other)

    def __sub__(self, other: Operand) -> Register:
        return self.apply(self._by_kind("arith.subf", "arith.subi"), other)

    def __mul__(self, other: Operand) -> Register:
        return self.apply(self._by_kind("arith.mulf", "arith.muli"), other)

    def __truediv__(self, other: Operand) -> Register:
        """Integers round towards zero, and a division that the processor would trap on gives some number."""
        if self.dtype.is_float:
            return self.apply("arith.divf", other)
        divisor = self.like(other)
        quotient = self.apply(self._by_kind("", "arith.divsi", "arith.divui"), divisor._safe_divisor())
        if self.dtype.kind is Kind.UNSIGNED or (divisor.constant or 0) > 0:
            return quotient
        return divisor.equal(-1).select(-self, quotient)

    def __mod__(self, other: Operand) -> Register:
        """The remainder has the sign of the dividend, as in C."""
        divisor = self.like(other) if self.dtype.is_float else self.like(other)._safe_divisor()
        return self.apply(self._by_kind("arith.remf", "arith.remsi", "arith.remui"), divisor)

    def _safe_divisor(self) -> Register:
        if (self.constant or 0) > 0:
            return self
        traps = self.equal(0) if self.dtype.kind is Kind.UNSIGNED else self.equal(0) | self.equal(-1)
        return traps.select(self.like(1), self)

    def __radd__(self, other: Operand) -> Register:
        return self + other

    def __rmul__(self, other: Operand) -> Register:
        return self * other

    def __rsub__(self, other: Operand) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.apply("arith.negf") if self.dtype.is_float else 0 - self

    def __abs__(self) -> Register:
        return self.apply("math.absf") if self.dtype.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Operand) -> Register:
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Register:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Operand) -> Register:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.apply(self._by_kind("", "arith.shrsi", "arith.shrui"), other)

    def _compare(self, other: Operand, real: str, signed: str, unsigned: str | None = None) -> Register:
        name = self._by_kind("arith.cmpf", "arith.cmpi")
        return self.apply(
            name, other, result=BOOL, predicate=PREDICATES[name].index(self._by_kind(real, signed, unsigned))
        )

    def equal(self, other: Operand) -> Register:
        return self._compare(other, "oeq", "eq")

    def unequal(self, other: Operand) -> Register:
        return self._compare(other, "une", "ne")

    def __lt__(self, other: Operand) -> Register:
        return self._compare(other, "olt", "slt", "ult")

    def __le__(self, other: Operand) -> Register:
        return self._compare(other, "ole", "sle", "ule")

    def __gt__(self, other: Operand) -> Register:
        return self._compare(other, "ogt", "sgt", "ugt")

    def __ge__(self, other: Operand) -> Register:
        return self._compare(other, "oge", "sge", "uge")

    def select(self, if_true: Register, if_false: Operand) -> Register:
        operands = [self, if_true, if_true.like(if_false)]
        lanes = max(operand.lanes for operand in operands)
        return self.build.pure("arith.select", [operand.splat(lanes) for operand in operands], if_true.dtype, lanes)

    def maximum(self, other: Operand) -> Register:
        """NaN wins."""
        other = self.like(other)
        if self.dtype.is_float:
            return self._prefer(other, self < other)
        return self.apply(self._by_kind("", "arith.maxsi", "arith.maxui"), other)

    def minimum(self, other: Operand) -> Register:
        other = self.like(other)
        if self.dtype.is_float:
            return self._prefer(other, self > other)
        return self.apply(self._by_kind("", "arith.minsi", "arith.minui"), other)

    def _prefer(self, other: Register, condition: Register) -> Register:
        # A comparison and a select are one x86 instruction, which `arith.maximumf` is not.
        chosen = condition.select(other, self)
        is_number = other.constant is not None and other.constant == other.constant
        return chosen if is_number else other.unequal(other).select(other, chosen)

    def fma(self, factor: Operand, addend: Operand) -> Register:
        """`self * factor + addend`, in one rounding where the target can."""
        return self.apply("math.fma", factor, addend) if self.dtype.is_float else self * factor + addend

    def bitcast(self, dtype: DType) -> Register:
        if machine_dtype(dtype) is machine_dtype(self.dtype):
            return Register(self.build, self.value, dtype, self.lanes)
        return self.apply("arith.bitcast", result=dtype)

    def regrouped(self, dtype: DType) -> Register:
        """A vector's bits as one of other integers."""
        return self.build.pure("tk.regroup", [self], dtype, self.lanes * self.dtype.size // dtype.size)

    def convert(self, dtype: DType) -> Register:
        """As C converts between the types that have arithmetic. `conversions.cast` covers the rest."""
        source = self.dtype
        if dtype is source:
            return self
        if dtype is BOOL:
            return self.unequal(0)
        if source.is_integer and dtype.is_integer and self.constant in _HELD_BY_EVERY_INTEGER:
            return self.build.constant(int(self.constant or 0), dtype, self.lanes)
        if source is INDEX:
            return self.apply("arith.index_cast", result=I64).convert(dtype)
        if dtype is INDEX:
            return self.convert(I64).apply("arith.index_cast", result=INDEX)
        if source.is_float and dtype.is_float:
            return self.apply("arith.extf" if dtype is F64 else "arith.truncf", result=dtype)
        if dtype.is_float:
            return self.apply(self._by_kind("", "arith.sitofp", "arith.uitofp"), result=dtype)
        if source.is_float:
            # Going through a wider integer makes values out of range wrap, as they do in other runtimes.
            wide = I32 if dtype.bits < 32 + (dtype.kind is not Kind.UNSIGNED) else I64
            is_u64 = dtype.kind is Kind.UNSIGNED and dtype.bits == 64
            return self.apply("arith.fptoui" if is_u64 else "arith.fptosi", result=wide).convert(dtype)
        if source is not BOOL and dtype.size <= source.size:
            return self.bitcast(dtype) if dtype.size == source.size else self.apply("arith.trunci", result=dtype)
        return self.apply(self._by_kind("", "arith.extsi", "arith.extui"), result=dtype)

    def splat(self, lanes: int) -> Register:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.constant is not None:
            return self.build.constant(self.constant, self.dtype, lanes)
        return self.build.pure("vector.broadcast", [self], self.dtype, lanes)

    def lane(self, position: int) -> Register:
        if self.lanes == 1:
            return self
        return self.build.pure(
            "vector.extract", [self], self.dtype, 1, {"static_position": DenseArray(I64, (position,))}
        )

    def any(self) -> Register:
        return self.build.pure("vector.reduction", [self], BOOL, 1, {"kind": OpaqueAttribute("#vector.kind<or>")})

    def lane_bits(self) -> Register:
        """A mask as one number, whose lowest bit is the first lane."""
        return self.build.pure("tk.lane_bits", [self], INDEX, 1)

    def across(self, combine: Callable[[Register, Register], Register]) -> Register:
        """All the lanes, of which there are a power of two, combined into a scalar."""
        total = self
        while total.lanes > 2:
            half = total.lanes // 2
            total = combine(*(total.shuffle(total, tuple(range(start, start + half))) for start in (0, half)))
        return combine(total.lane(0), total.lane(1)) if total.lanes > 1 else total

    def shuffle(self, other: Register, picks: tuple[int, ...]) -> Register:
        """Lanes picked from this vector followed by `other`."""
        return self.build.pure(
            "vector.shuffle", [self, other], self.dtype, len(picks), {"mask": DenseArray(I64, picks)}
        )


Operand: TypeAlias = Register | Expr | float
