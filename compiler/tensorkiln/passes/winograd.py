"""Puts 3x3 convolutions of floats in Winograd's form, where that pays and their last bits do not matter."""

from __future__ import annotations

from tensorkiln.ir.operations import Operation
from tensorkiln.packing.winograd import convolve_floats, float_forms
from tensorkiln.primitives import tk
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.walk import rewrite


def use_winograd(module: Operation, context: TargetContext) -> Operation:
    forms, target = float_forms(module, context.target), context.target
    return rewrite(
        module, tk.Conv, lambda conv, x: convolve_floats(forms[conv], target, conv, x) if conv in forms else None
    )
