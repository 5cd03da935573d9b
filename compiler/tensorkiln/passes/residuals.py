"""A residual sum takes a product that is quantised and dequantised again without its ever being stored as bytes.

No bit changes. The sum joins the kernel of its later operand; the earlier one is stored, and so stays narrow.
"""

from __future__ import annotations

from tensorkiln.composites.quantisation import steps_from_zero
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import F32
from tensorkiln.primitives import Tensor, tk
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.patterns import apply, var
from tensorkiln.rewriting.walk import rewrite

_X, _STORED, _ZERO, _STEP, _SCALE = var("x", [F32]), var("stored"), var("zero"), var("step"), var("scale")
_REQUANTISED = apply(tk.Dequantise, _STORED & apply(tk.Quantise, _X, _STEP), _SCALE) | apply(
    tk.Dequantise, _STORED & apply(tk.Quantise, _X, _STEP, _ZERO), _SCALE, _ZERO
)


def join_residuals(module: Operation, context: Context) -> Operation:
    body = entry_function(module).body
    uses, later = body.count_uses(), _later_operands(module)

    def rule(add: tk.Add, operands: list[Tensor]) -> Tensor | None:
        value = operands[later[add]].value
        match = next((match for match in _REQUANTISED.matches(value) if match.is_private(uses)), None)
        if match is None or uses[value] > 1:
            return None
        found: dict[str, Tensor] = match.arguments()
        steps = steps_from_zero(found["x"], found["step"], found.get("zero"), found["stored"].dtype)
        return steps * found["scale"] + operands[1 - later[add]]

    return rewrite(module, tk.Add, rule, uses)


def _later_operands(module: Operation) -> dict[Operation, int]:
    """For each sum, which operand waits for the later product."""
    waits_for: dict[Value, int] = {}
    later: dict[Operation, int] = {}
    for position, operation in enumerate(module.walk()):
        times = [waits_for.get(operand, -1) for operand in operation.operands]
        latest = position if isinstance(operation, (tk.Product, tk.Attention)) else max(times, default=-1)
        waits_for.update(dict.fromkeys(operation.results, latest))
        if isinstance(operation, tk.Add):
            later[operation] = times.index(latest)
    return later
