"""The rule that writes products in their chosen precisions, and mends the sums beside them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.flags import Precision
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import BF16, F32
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.packing.halves import halved
from tensorkiln.packing.products import Packer
from tensorkiln.precision.choice import byte_format, is_depthwise
from tensorkiln.precision.computed_bytes import computed_in_bytes
from tensorkiln.precision.in_bytes import Layered, affine_parts, in_blocks, in_bytes, looked_up
from tensorkiln.precision.prepared import Prepared, levels, whole_row_levels
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.definitions import axis_symbols
from tensorkiln.primitives.functions import compact
from tensorkiln.primitives.graph import active_graph
from tensorkiln.primitives.tensor import emit, emit_like
from tensorkiln.targets.target import Target


def _key(weights: Value, *, swapped: bool = False) -> Hashable:
    """Equal for views of one constant that have the same elements, once the axes of one are `swapped`."""
    shape = views.shape_of(weights)
    index = axis_symbols(shape[::-1])[::-1] if swapped else axis_symbols(shape)
    source, place = views.pull(weights, index)
    return (
        source.producer.each if isinstance(source.producer, tk.Stored) else source,
        place,
        shape[::-1] if swapped else shape,
    )


class Narrowing:
    def __init__(self, module: Operation, target: Target, chosen: Mapping[tk.Product, Precision]) -> None:
        self._target, self._chosen, self._is_decoder = target, chosen, tk.is_decoder(module)
        self._sharing, self._needs = products_that_share(module), needs_of(module)
        self.uses = entry_function(module).body.count_uses()
        # The results of products in bytes, whose scaling takes the model's bias in.
        self._scaled: set[Value] = set()
        self._rounded: dict[Hashable, Layered] = {}
        # Weights that were fitted to data suit only their product.
        self._tied = {
            _key(product.weights): product
            for product, precision in chosen.items()
            if self._is_decoder and (precision == "bf16" or byte_format(target)) and isinstance(product, tk.Matmul)
            if is_constant(product.weights) and Prepared.noted_on(product) is None
        }

    def __call__(self, operation: Operation, operands: list[Tensor]) -> Tensor | None:
        if isinstance(operation, tk.Gather):
            tied = self._tied.get(_key(operation.operands[0], swapped=True)) if operation.axes == (0,) else None
            if tied is not None and self._chosen[tied] == "bf16":
                return emit(tk.Gather, [halved(operands[0]), *operands[1:]], map=operation.map, axes=(0,)).cast(F32)
            return None if tied is None else looked_up(operation, self._prepared(tied))
        if not isinstance(operation, tk.Product):
            biased = self._with_bias(*operands)
            return self._with_narrow_residual(operation) if biased is None else biased
        precision, (x, weights) = self._chosen.get(operation), operands
        if precision != "bf16":
            return None if precision is None else self._in_bytes(operation, x, in_nibbles=precision == "int4")
        if operation.noted_format is None:
            # Without instructions for them, only the weights are halved.
            narrow = halved(weights) if operation in self._tied.values() else weights.cast(BF16)
            return emit_like(operation, [x, narrow.cast(F32)])
        if isinstance(operation, tk.Conv):
            operation.operands[0] = self._keep(x, halved(x).cast(F32)).value
        return None

    def _prepared(self, product: tk.Product) -> Layered:
        if noted := Prepared.noted_on(product):
            return Layered([noted])
        key, top = (_key(product.weights), self._chosen[product]), levels(byte_format(self._target))[1]
        if key not in self._rounded:
            without_data = partial(Prepared.without_data, top=top, in_nibbles=self._chosen[product] == "int4")
            self._rounded[key] = Layered(list(map(without_data, contents(product.weights))))
        return self._rounded[key]

    def _in_bytes(self, product: tk.Product, x: Tensor, *, in_nibbles: bool) -> Tensor:
        format = byte_format(self._target)
        if format is not None and not is_constant(product.weights):
            return computed_in_bytes(x, Tensor(product.weights), Packer(self._target, format.by_row))
        prepared = self._prepared(product)
        if format is None:
            narrow = prepared.always(lambda each: each.values).cast(F32) * prepared.always(lambda each: each.scales)
            return emit_like(product, [x, narrow])
        top, _ = (whole_row_levels if is_depthwise(product) else levels)(format)
        packer = Packer(self._target, format, shares=product in self._sharing, largest_row=top)
        # A decoder's few huge channels would take the digits of a whole row.
        by_block = in_nibbles or (self._is_decoder and isinstance(product, tk.Matmul))
        result, held = (
            (in_blocks(x, prepared, packer), None) if by_block else in_bytes(product, x, prepared, packer, self.uses)
        )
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
