"""The rule that writes products in their chosen precisions, and mends the sums beside them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.flags import Precision
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import BF16, F32
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.packing.halves import halved
from tensorkiln.packing.products import Packer
from tensorkiln.precision.choice import byte_format
from tensorkiln.precision.in_bytes import Layered, affine_parts, in_bytes
from tensorkiln.precision.prepared import Prepared, levels
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.tensor import emit_like
from tensorkiln.targets.target import Target


class Narrowing:
    def __init__(self, module: Operation, target: Target, chosen: Mapping[tk.Product, Precision]) -> None:
        self._target, self._chosen = target, chosen
        self._sharing, self._needs = products_that_share(module), needs_of(module)
        self.uses = entry_function(module).body.count_uses()
        # The results of products in bytes, whose scaling takes the model's bias in.
        self._scaled: set[Value] = set()

    def __call__(self, operation: Operation, operands: list[Tensor]) -> Tensor | None:
        if not isinstance(operation, tk.Product):
            biased = self._with_bias(*operands)
            return self._with_narrow_residual(operation) if biased is None else biased
        precision, (x, weights) = self._chosen.get(operation), operands
        if precision != "bf16":
            return None if precision is None else self._in_bytes(operation, x, weights, in_nibbles=precision == "int4")
        if operation.noted_format is None:
            # Without instructions for them, only the weights are halved.
            return emit_like(operation, [x, weights.cast(BF16).cast(F32)])
        if isinstance(operation, tk.Conv):
            operation.operands[0] = self._keep(x, halved(x).cast(F32)).value
        return None

    def _in_bytes(self, product: tk.Product, x: Tensor, weights: Tensor, *, in_nibbles: bool) -> Tensor:
        format, noted = byte_format(self._target), Prepared.noted_on(product)
        without_data = partial(Prepared.without_data, top=levels(format)[1], in_nibbles=in_nibbles)
        prepared = Layered([noted] if noted else list(map(without_data, contents(weights.value))))
        if format is None:
            narrow = prepared.always(lambda each: each.values).cast(F32) * prepared.always(lambda each: each.scales)
            return emit_like(product, [x, narrow])
        packer = Packer(self._target, format, shares=product in self._sharing)
        result, held = in_bytes(product, x, prepared, packer, self.uses)
        self._scaled.add(result.value)
        if held is not None:
            self._keep(x, held)
        return result

    def _keep(self, image: Tensor, held: Tensor) -> Tensor:
        """An image that is too large for the cache is not also stored wide, for a residual sum alone."""
        if typical(image.count) * F32.size > self._target.l2_bytes // 2:
            active_graph().remember(("narrow", image.value), held.value)
        return held

    def _with_narrow_residual(self, add: Operation) -> Tensor | None:
        narrow = [active_graph().recall(("narrow", x)) or x for x in add.operands]
        is_free = narrow != add.operands and self._needs[add.result] < Need.EXACT
        return emit_like(add, list(map(Tensor, narrow))) if is_free else None

    def _with_bias(self, x: Tensor, addend: Tensor) -> Tensor | None:
        parts = affine_parts(x, self.uses) if x.value in self._scaled else None
        if parts is None or not is_constant(views.beneath(addend.value)[0]):
            return None
        return parts[0].apply("fma", parts[1], parts[2] + compact(addend))
