"""Complex numbers as pairs, of tensors or of registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from tensorkiln.loops.registers import Register
from tensorkiln.primitives import Tensor

Part = TypeVar("Part", Tensor, Register)


@dataclass(frozen=True)
class Complex(Generic[Part]):
    real: Part
    imaginary: Part

    def __iter__(self) -> Iterator[Part]:
        return iter((self.real, self.imaginary))

    def map(self, function: Callable[[Part], Part]) -> Complex[Part]:
        return Complex(function(self.real), function(self.imaginary))

    def plus(self, other: Complex[Part]) -> Complex[Part]:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def minus(self, other: Complex[Part]) -> Complex[Part]:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def scaled(self, factor: float) -> Complex[Part]:
        return Complex(self.real * factor, self.imaginary * factor)

    def times(self, other: Complex[Part]) -> Complex[Part]:
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)

    def times_i(self) -> Complex[Part]:
        return Complex(-self.imaginary, self.real)

    def swapped(self) -> Complex[Part]:
        return Complex(self.imaginary, self.real)
