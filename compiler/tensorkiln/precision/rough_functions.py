"""An activation function need not be finer than the narrow rows that it makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32
from tensorkiln.primitives import Tensor, tk
from tensorkiln.rewriting.walk import rewrite

_ROUGH: Mapping[str, Callable[[Tensor], Tensor]] = {
    "tk.erf": lambda x: x.apply("rough_erf"),
    "tk.tanh": lambda x: x.apply("rough_tanh"),
    "tk.one_plus_erf": lambda x: x.apply("rough_erf") + 1,
    "tk.one_plus_tanh": lambda x: x.apply("rough_tanh") + 1,
    "tk.quick_exp": lambda x: x.apply("rough_exp"),
    "tk.lifted_exp": lambda x: x.apply("rough_lifted_exp"),
}


def roughen_functions(module: Operation, narrowed: Sequence[tk.Product]) -> None:
    needs, seen = needs_of(module), set[Operation]()
    pending = [product.rows for product in narrowed]
    while pending:
        producer = pending.pop().producer
        if isinstance(producer, (tk.Pointwise, tk.Alias)) and producer not in seen:
            seen.add(producer)
            pending += () if producer.name in _ROUGH else producer.operands

    def rough(function: Operation, operands: list[Tensor]) -> Tensor | None:
        is_free = function in seen and needs[function.result] < Need.EXACT and operands[0].dtype is F32
        return _ROUGH[function.name](operands[0]) if is_free and function.name in _ROUGH else None

    rewrite(module, tk.Elementwise, rough)
