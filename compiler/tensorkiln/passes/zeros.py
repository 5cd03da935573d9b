"""Finds the products whose rows come from a ReLU, and so are full of zeros that the kernel can skip."""

from __future__ import annotations

import numpy as np

from tensorkiln.ir.operations import Value
from tensorkiln.passes.fold import contents, is_constant
from tensorkiln.passes.rewriting import known_number
from tensorkiln.primitives import Tensor, views

_MAX_STEPS = 24
# A zero in their first operand is, often enough, a zero in the result.
_KEEP_ZEROS = ("tk.view", "tk.reshape", "tk.copy", "tk.pad", "tk.cast", "tk.min", "tk.concat")


def can_skip_zeros(a: Tensor, weights: Tensor) -> bool:
    """Zero times an infinity is NaN, so the weights must be known to be finite."""
    if not (a.dtype.is_float and _is_rectified(a.value) and is_constant(weights.value)):
        return False
    with np.errstate(all="ignore"):
        return bool(np.isfinite(contents(views.beneath(weights.value)[0]).sum()))


def _is_rectified(value: Value) -> bool:
    for _ in range(_MAX_STEPS):
        if (producer := value.producer) is None:
            break
        if producer.name == "tk.max":
            return any(known_number(Tensor(operand)) == 0 for operand in producer.operands)
        if producer.name == "tk.tiles":
            value = producer.body.terminator.operands[0]
        elif producer.name == "tk.insert":
            value = producer.operands[1]
        elif producer.name in _KEEP_ZEROS:
            value = producer.operands[0]
        else:
            break
    return False
