"""Cheaper float arithmetic that may change the last bit: reciprocals, merged constants, and fused multiply-adds.

It is applied only between products: to values that only a product sees, and that have been through trained weights or
an approximated function, whose last bits no specification fixes. Anything else is computed exactly as written. So is
what follows an integer operator such as QLinearConv, where requantising often meets exact ties.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tensorkiln.analysis.exactness import Need, Needs, needs_of
from tensorkiln.analysis.plain_weights import has_plain_weights
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.primitives import Tensor, minimum, tk, views, where
from tensorkiln.primitives.constants import known_elements, known_number
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import operands_of, rewrite

_APPROXIMATE = (tk.Matmul, tk.Conv, tk.BlockProduct, tk.Exp, tk.LiftedExp, tk.Erf, tk.Erfc, tk.Tanh)
# Constants of ordinary size, whose products and reciprocals are ordinary too.
_SMALLEST, _LARGEST = 1e-15, 1e15
_WHOLE = (tk.Floor, tk.Ceil, tk.Round, tk.NearestStep)
# A whole number times a multiple of 1/256 is still exact.
_FINEST_EXACT = 256
# Scaling an addend rounds it, which would show where it cancels. Zero points and scaled biases are below this.
_LARGEST_ADDEND = 1024
_OVERFLOWING = 89
# Between this and its reciprocal, the reciprocal of a number is normal too.
_INVERTIBLE = 2.0**-120


def reassociate(module: Operation, context: Context) -> Operation:
    uses, layers = entry_function(module).body.count_uses(), [x for x in module.walk() if isinstance(x, tk.Layers)]
    return rewrite(module, tk.Primitive, _Reassociation(uses, needs_of(module), layers), uses)


class _Reassociation:
    def __init__(self, uses: Counter[Value], needs: Needs, layers: Sequence[tk.Layers]) -> None:
        self._uses = uses
        self._needs = needs
        # For each value downstream of a product or an approximation, the number of the last such one.
        self._source: dict[Value, int] = {}
        self._approximate: set[Value] = set()
        self._carried = {
            value: (each, at)
            for each in layers
            for at in range(each.carried)
            for value in (each.body.arguments[at], each.results[at])
        }

    def __call__(self, operation: tk.Primitive, operands: list[Tensor]) -> Tensor | None:
        dtype = tensor_type(operation.result).dtype
        for operand in (x for x in operation.operands if x in self._carried):
            # What passes between layers is of a kind with what the first, which stands in the open, has made.
            layers, position = self._carried.pop(operand)
            if (first := layers.operands[position]) in self._source:
                self._source[operand] = self._source[first]
            if first in self._approximate:
                self._approximate.add(operand)
        sources = [self._source[x] for x in operation.operands if x in self._source]
        was_float = isinstance(operation, tk.Cast) and operation.was_float
        is_source = was_float or (dtype.is_float and isinstance(operation, _APPROXIMATE))
        if not sources and not is_source:
            return None
        is_free = dtype is F32 and self._needs[operation.result] is Need.HIDDEN
        new = self._simplify(operation, operands) if is_free else None
        result = operation.result if new is None else new.value
        self._source[result] = len(self._source) if is_source or isinstance(operation, tk.Contract) else max(sources)
        if dtype.is_float and self._is_approximate(operation, operands):
            self._approximate.add(result)
        return new

    def _is_approximate(self, operation: Operation, operands: list[Tensor]) -> bool:
        """A whole number, such as a position, is exact wherever it came from, until it is dequantised."""
        if not self._approximate.isdisjoint(operation.operands):
            return not isinstance(operation, _WHOLE)
        if isinstance(operation, _APPROXIMATE):
            return not isinstance(operation, (tk.Matmul, tk.Conv)) or not has_plain_weights(operation)
        scale = known_elements(operands[1].value) if isinstance(operation, tk.Mul) else None
        with np.errstate(all="ignore"):
            return scale is not None and bool(np.any(scale.astype(np.float64) * _FINEST_EXACT % 1))

    def _parts(self, x: Tensor, *kinds: type[Operation]) -> list[Tensor] | None:
        """The operands of `x`, if it is one of these primitives and nothing else needs it."""
        return operands_of(x, *kinds) if self._uses[x.value] == 1 else None

    def _simplify(self, operation: Operation, operands: list[Tensor]) -> Tensor | None:
        if isinstance(operation, tk.Erfc) and operands[0].value in self._approximate:
            # Its far tail is subnormal, and would slow the product that follows a Gelu.
            return (-operands[0]).apply("one_plus_erf")
        if isinstance(operation, tk.Add):
            return self._merge_sum(*operands)
        is_scaled = isinstance(operation, (tk.Mul, tk.Div)) and operands[0].value in self._approximate
        return self._merge_scale(operands[0], operands[1], divides=isinstance(operation, tk.Div)) if is_scaled else None

    def _merge_sum(self, x: Tensor, y: Tensor) -> Tensor | None:
        for function in (function for function, one in ((x, y), (y, x)) if known_number(one.value) == 1):
            # Beside 1, as in a sigmoid or a Gelu, the last digits of the smallest results are lost anyway.
            if exponent := self._parts(function, tk.Exp):
                return minimum(exponent[0], _OVERFLOWING).apply("quick_exp") + 1
            if operand := self._parts(function, tk.Erf):
                return operand[0].apply("one_plus_erf")
            if operand := self._parts(function, tk.Tanh):
                return operand[0].apply("one_plus_tanh")
        # The sum joins the kernel of its later operand. The earlier one is stored, so it should stay narrow.
        later, earlier = sorted((x, y), key=lambda operand: -self._source.get(operand.value, -1))
        for product, addend in ((later, earlier), (earlier, later)):
            if product.value in self._approximate and (factors := self._parts(product, tk.Mul)):
                return factors[0].apply("fma", factors[1], addend)
        return None

    def _merge_scale(self, x: Tensor, y: Tensor, *, divides: bool) -> Tensor | None:
        # A mean is too small to gain, and that of equal numbers must equal them.
        if (small := _beneath_broadcast(y)) is None or _is_reduced(x):
            return None
        is_known = known_elements(small.value) is not None
        if is_known and not _is_ordinary(small):
            return None
        if divides and not is_known and not _is_a_root(small):
            return _by_reciprocal(x, small)
        factor = 1 / small if divides else small
        scale = (lambda constant: constant / small) if divides else small.__rmul__
        merged = self._scale_constants(x, scale) if _is_ordinary(factor) else None
        return x * factor if merged is None and divides else merged

    def _scale_constants(self, x: Tensor, scale: Callable[[Tensor], Tensor]) -> Tensor | None:
        """`scale(x)` in one step, where `x` has just been multiplied by a constant or had one added.

        Constants are divided, not multiplied by a reciprocal, so that scales in a ratio of 2 keep their exact ties.
        """
        parts = self._parts(x, tk.Mul, tk.Add, tk.Fma)
        constants = [_beneath_broadcast(part) for part in (parts or [])[1:]]
        known = [constant for constant in constants if constant is not None and _is_ordinary(constant)]
        if not parts or len(known) < len(constants):
            return None
        scaled = list(map(scale, known))
        if isinstance(x.value.producer, tk.Mul):
            return parts[0] * scaled[0]
        addend = known_elements(scaled[-1].value)
        if addend is None or np.abs(addend).max(initial=0) > _LARGEST_ADDEND:
            return None
        return parts[0].apply("fma", *([scale(x.like(1))] if len(scaled) == 1 else []), *scaled)


def _by_reciprocal(x: Tensor, divisor: Tensor) -> Tensor:
    """A divisor whose reciprocal is not normal is scaled, and the quotient scaled back, which overflows only if due."""
    size = abs(divisor).apply("loose")
    scale = where(size < _INVERTIBLE, divisor.like(2.0**64), where(size > 1 / _INVERTIBLE, divisor.like(2.0**-64), 1))
    return x * (1 / (divisor * scale).apply("loose")) * scale


def _is_reduced(x: Tensor) -> bool:
    return operands_of(Tensor(views.beneath(x.value)[0]), tk.Reduce) is not None


def _beneath_broadcast(x: Tensor) -> Tensor | None:
    """What `x` repeats, if it repeats anything."""
    small = compact(x)
    return None if small.shape == x.shape else small


def _is_a_root(x: Tensor) -> bool:
    producer = views.beneath(x.value)[0].producer
    return isinstance(producer, tk.Sqrt)


def _is_ordinary(x: Tensor) -> bool:
    known = known_elements(x.value)
    return known is not None and bool(np.all((np.abs(known) < _LARGEST) & ((np.abs(known) > _SMALLEST) | (known == 0))))
