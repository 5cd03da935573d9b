"""Notes the products whose rows come from a ReLU, and so are full of zeros that the kernel can skip."""

from __future__ import annotations

from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.primitives import tk
from tensorkiln.primitives.constants import known_number
from tensorkiln.rewriting.context import Context

# A zero in their first operand is, often enough, a zero in the result.
_KEEP_ZEROS = (tk.Alias, tk.Copy, tk.Pad, tk.Cast, tk.Min, tk.Concat)


def note_sparse_rows(module: Operation, context: Context) -> Operation:
    rectified: set[Value] = set()
    for operation in module.walk():
        if (isinstance(operation, tk.Max) and any(known_number(operand) == 0 for operand in operation.operands)) or (
            isinstance(operation, _KEEP_ZEROS) and operation.operands[0] in rectified
        ):
            rectified.add(operation.result)
        elif isinstance(operation, (tk.Matmul, tk.Conv)) and operation.rows in rectified:
            operation.has_sparse_rows = Unit()
        elif isinstance(operation, tk.Layers):
            # The layer before them made what comes in just as they will.
            carried = zip(
                operation.operands[: operation.carried], operation.body.arguments, operation.results, strict=False
            )
            rectified.update(value for first, *later in carried if first in rectified for value in later)
    return module
