"""An activation function need not be finer than the narrow rows that it makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32
from tensorkiln.primitives import Tensor, tk
from tensorkiln.rewriting.walk import rewrite

_ROUGH: Mapping[type[Operation], str] = {tk.Erf: "rough_erf", tk.Tanh: "rough_tanh", tk.LiftedExp: "rough_lifted_exp"}


def roughen_functions(module: Operation, narrowed: Sequence[tk.Product]) -> None:
    needs, seen = needs_of(module), set[Operation]()
    pending = [product.rows for product in narrowed]
    while pending:
        producer = pending.pop().producer
        if isinstance(producer, (tk.Pointwise, tk.Alias)) and producer not in seen:
            seen.add(producer)
            pending += () if type(producer) in _ROUGH else producer.operands

    def rough(function: Operation, operands: list[Tensor]) -> Tensor | None:
        is_free = function in seen and needs[function.result] < Need.EXACT and operands[0].dtype is F32
        return operands[0].apply(_ROUGH[type(function)]) if is_free else None

    rewrite(module, tuple(_ROUGH), rough)
