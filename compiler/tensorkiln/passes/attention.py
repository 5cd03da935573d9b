"""Attention need not be computed as written, unless its last bits matter.

Its division moves from the weights to the result, which is the smaller. A scale on cached keys moves to the queries.
"""

from __future__ import annotations

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import F32
from tensorkiln.primitives import Tensor, tk, views
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.patterns import cast, number, product, satisfying, var
from tensorkiln.rewriting.rules import Rules

# Attention divides by the root of a size. A smaller scale, moved, might make the queries subnormal.
_SMALLEST_SCALE = 1e-3

simplifies = Rules()


def simplify_attention(module: Operation, context: Context) -> Operation:
    needs = needs_of(module)
    for attention in (operation for operation in module.walk() if isinstance(operation, tk.Attention)):
        attention.divides_last = tensor_type(attention.result).dtype is F32 and needs[attention.result] < Need.EXACT
    return simplifies.apply(module, needs)


def _is_a_cache(value: Value) -> bool:
    return isinstance(views.beneath(value)[0].producer, tk.Append)


_KEYS = var("keys", [F32]) & (satisfying(_is_a_cache) | cast(satisfying(_is_a_cache), F32))


@simplifies(product(var("queries"), _KEYS * number("scale")), up_to=Need.SHOWN)
def _with_scale_on_queries(queries: Tensor, keys: Tensor, scale: float) -> Tensor | None:
    """Keys that were just appended to a cache have no epilogue to be scaled in, and would all be copied for it."""
    return emit(tk.Matmul, [queries * scale, keys]) if _SMALLEST_SCALE <= scale <= 1 else None
