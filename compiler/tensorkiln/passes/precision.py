"""Gives each product the precision that the flags or the calibration choose. A model of bfloat16 has chosen its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.flags import Precision
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import BF16, F32
from tensorkiln.packing.products import Packer
from tensorkiln.packing.winograd import float_forms
from tensorkiln.precision.choice import CHOSEN, byte_format, half_format, is_widened_half, narrowable, precisions_for
from tensorkiln.precision.in_bytes import Layered, affine_parts, in_bytes
from tensorkiln.precision.prepared import Prepared, levels
from tensorkiln.precision.report import note_layers
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.tensor import emit_like
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.walk import rewrite
from tensorkiln.targets.target import Target

_ROUGH: Mapping[type[Operation], str] = {tk.Erf: "rough_erf", tk.Tanh: "rough_tanh", tk.LiftedExp: "rough_lifted_exp"}


def narrow_products(module: Operation, context: TargetContext) -> Operation:
    narrowest, target = context.flags.narrowest, context.target
    chosen = _already_halves(module, target)
    for product in narrowable(module) if narrowest != "f32" else ():
        chosen[product] = CHOSEN.of(product) or precisions_for(product, narrowest, target)[-1]
    for product in (product for product, precision in chosen.items() if precision == "bf16"):
        product.noted_format = half.name if (half := half_format(target)) else None
    # Winograd's form in f32 may be the quickest.
    for conv, form in float_forms(module, target).items() if "bf16" in chosen.values() else ():
        if chosen.get(conv) == "bf16" and form.format is None:
            chosen[conv], conv.noted_format = "f32", None
    if narrowest != "f32":
        note_layers(module, context.flags, chosen)
    if not chosen:
        return module
    _roughen_functions(
        module, [product for product, precision in chosen.items() if precision != "f32" and narrowest != "f32"]
    )
    uses = entry_function(module).body.count_uses()
    narrowing = _Narrowing(target, chosen, products_that_share(module), uses, set())
    return rewrite(module, (tk.Matmul, tk.Conv, tk.Add), narrowing, uses)


def _roughen_functions(module: Operation, narrowed: Sequence[tk.Product]) -> None:
    """An activation function need not be finer than the rows that it makes."""
    needs, seen = needs_of(module) if narrowed else {}, set[Operation]()
    pending = [product.rows for product in narrowed]
    while pending:
        producer = pending.pop().producer
        if isinstance(producer, (tk.Pointwise, tk.Alias)) and producer not in seen:
            seen.add(producer)
            pending += () if type(producer) in _ROUGH else producer.operands

    def rough(function: Operation, operands: list[Tensor]) -> Tensor | None:
        is_hidden = function in seen and needs[function.result] < Need.EXACT and operands[0].dtype is F32
        return operands[0].apply(_ROUGH[type(function)]) if is_hidden else None

    rewrite(module, tuple(_ROUGH), rough)


def _already_halves(module: Operation, target: Target) -> dict[tk.Product, Precision]:
    """Their products are exact in f32, so only subnormal numbers and the order of the sums can change."""
    products = (each for each in module.walk() if isinstance(each, (tk.Matmul, tk.Conv)))
    halves = [each for each in products if all(map(is_widened_half, each.operands))] if half_format(target) else []
    needs = needs_of(module) if halves else {}
    return {
        each: "bf16"
        for each in halves
        if needs[each.result] < Need.EXACT and "bf16" in precisions_for(each, "bf16", target)
    }


@dataclass(frozen=True)
class _Narrowing:
    target: Target
    chosen: dict[tk.Product, Precision]
    sharing: set[Operation]
    uses: Counter[Value]
    # The results of products in bytes, whose scaling takes the model's bias in.
    scaled: set[Value]

    def __call__(self, operation: Operation, operands: list[Tensor]) -> Tensor | None:
        if not isinstance(operation, tk.Product):
            return self._with_bias(*operands)
        precision, (x, weights) = self.chosen.get(operation, "f32"), operands
        if precision == "f32" or operation.noted_format is not None:
            return None
        if precision == "bf16":
            # Without instructions for them, only the weights are halved.
            return emit_like(operation, [x, weights.cast(BF16).cast(F32)])
        format, noted = byte_format(self.target), Prepared.noted_on(operation)
        without_data = partial(Prepared.without_data, top=levels(format)[1], in_nibbles=precision == "int4")
        prepared = Layered([noted] if noted else list(map(without_data, contents(weights.value))))
        if format is None:
            narrow = prepared.always(lambda each: each.values).cast(F32) * prepared.always(lambda each: each.scales)
            return emit_like(operation, [x, narrow])
        result = in_bytes(
            operation, x, prepared, Packer(self.target, format, shares=operation in self.sharing), self.uses
        )
        self.scaled.add(result.value)
        return result

    def _with_bias(self, x: Tensor, addend: Tensor) -> Tensor | None:
        parts = affine_parts(x, self.uses) if x.value in self.scaled else None
        if parts is None or not is_constant(views.beneath(addend.value)[0]):
            return None
        return parts[0].apply("fma", parts[1], parts[2] + compact(addend))
