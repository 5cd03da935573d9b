"""Writes out the composites that no pass has replaced."""

from __future__ import annotations

from tensorkiln.composites import DECOMPOSITIONS
from tensorkiln.ir.operations import Operation
from tensorkiln.primitives import Tensor, tk
from tensorkiln.primitives.verification import own_attributes
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import rewrite


def decompose(module: Operation, context: Context) -> Operation:
    return rewrite(module, tk.Composite, _written_out)


def _written_out(composite: tk.Composite, operands: list[Tensor]) -> Tensor:
    return DECOMPOSITIONS[composite.name](*operands, result=composite.result.type, **own_attributes(composite))
