"""Cheaper float arithmetic that may change the last bit: reciprocals, merged constants, and fused multiply-adds.

It is applied only to values that have been through a float product or an approximated function, whose last bits no
specification fixes. Anything else, such as a coordinate about to be rounded, is computed exactly as written.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.passes.context import Context
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor, views, where
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import tensor_type

_APPROXIMATE = ("tk.matmul", "tk.conv", "tk.exp", "tk.erf", "tk.erfc", "tk.tanh")
# Constants of ordinary size, whose products and reciprocals are ordinary too.
_SMALLEST, _LARGEST = 1e-15, 1e15
_WHOLE = ("tk.floor", "tk.ceil", "tk.round")
# A whole number times a multiple of 1/256 is still exact.
_FINEST_EXACT = 256
# Scaling an addend rounds it, which would show where it cancels. Zero points and scaled biases are below this.
_LARGEST_ADDEND = 1024


def reassociate(module: Operation, context: Context) -> Operation:
    return rewrite(module, _Reassociation(entry_function(module).body.count_uses()))


class _Reassociation:
    def __init__(self, uses: Counter[Value]) -> None:
        self._uses = uses
        self._downstream: set[Value] = set()
        self._approximate: set[Value] = set()

    def __call__(self, operation: Operation, operands: list[Tensor]) -> Tensor | None:
        dtype = tensor_type(operation.result).dtype
        if self._downstream.isdisjoint(operation.operands) and not (dtype.is_float and operation.name in _APPROXIMATE):
            return None
        new = self._simplify(operation.name, *operands) if dtype is F32 and len(operands) == 2 else None
        result = operation.result if new is None else new.value
        self._uses[result] += self._uses[operation.result] * (new is not None)
        self._downstream.add(result)
        if dtype.is_float and self._is_approximate(operation, operands):
            self._approximate.add(result)
        return new

    def _is_approximate(self, operation: Operation, operands: list[Tensor]) -> bool:
        """A whole number, such as a position, is exact wherever it came from, until it is dequantised."""
        if operation.name in _APPROXIMATE or not self._approximate.isdisjoint(operation.operands):
            return operation.name not in _WHOLE
        scale = compact(operands[1]).array() if operation.name == "tk.mul" else None
        return scale is not None and bool(np.any(scale.astype(np.float64) * _FINEST_EXACT % 1))

    def _parts(self, x: Tensor, *primitives: str) -> list[Tensor] | None:
        """The operands of `x`, if it is one of these primitives and nothing else needs it."""
        producer = x.value.producer
        is_match = producer is not None and producer.name in primitives and self._uses[x.value] == 1
        return [Tensor(operand) for operand in producer.operands] if producer and is_match else None

    def _simplify(self, name: str, x: Tensor, y: Tensor) -> Tensor | None:
        if name == "tk.add":
            for product, addend in ((x, y), (y, x)):
                if product.value in self._approximate and (factors := self._parts(product, "tk.mul")):
                    return factors[0].apply("fma", factors[1], addend)
        small = _beneath_broadcast(y) if name in ("tk.mul", "tk.div") and x.value in self._approximate else None
        if small is None or (small.array() is not None and not _is_ordinary(small)):
            return None
        if name == "tk.div" and small.array() is None and not _is_a_root(small):
            # The reciprocal of a subnormal number overflows, so both sides are first lifted out of that range.
            lift = where(abs(small) < _SMALLEST, small.like(2.0**64), 1)
            return x * lift * (1 / (small * lift))
        factor = 1 / small if name == "tk.div" else small
        merged = self._scale_constants(x, factor) if _is_ordinary(factor) else None
        return x * factor if merged is None and name == "tk.div" else merged

    def _scale_constants(self, x: Tensor, factor: Tensor) -> Tensor | None:
        """`x * factor` in one step, where `x` has just been multiplied by a constant or had one added."""
        parts = self._parts(x, "tk.mul", "tk.add", "tk.fma")
        constants = [_beneath_broadcast(part) for part in (parts or [])[1:]]
        known = [constant for constant in constants if constant is not None and _is_ordinary(constant)]
        if not parts or not x.value.producer or len(known) < len(constants):
            return None
        scaled = [constant * factor for constant in known]
        if x.value.producer.name == "tk.mul":
            return parts[0] * scaled[0]
        addend = scaled[-1].array()
        if addend is None or np.abs(addend).max(initial=0) > _LARGEST_ADDEND:
            return None
        return parts[0].apply("fma", *([factor] if len(scaled) == 1 else []), *scaled)


def _beneath_broadcast(x: Tensor) -> Tensor | None:
    """What `x` repeats, if it repeats anything."""
    small = compact(x)
    return None if small.shape == x.shape else small


def _is_a_root(x: Tensor) -> bool:
    producer = views.beneath(x.value)[0].producer
    return producer is not None and producer.name == "tk.sqrt"


def _is_ordinary(x: Tensor) -> bool:
    known = x.array()
    return known is not None and bool(np.all((np.abs(known) < _LARGEST) & ((np.abs(known) > _SMALLEST) | (known == 0))))
