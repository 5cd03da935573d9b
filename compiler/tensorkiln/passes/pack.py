"""Puts every product and convolution that is left into a form that has a kernel."""

from __future__ import annotations

from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.kernels import depthwise
from tensorkiln.passes.context import Context
from tensorkiln.passes.fold import is_constant
from tensorkiln.passes.products import Packer, stored, stride_of
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit

# Packing a matrix at run time costs about as much as multiplying this many rows by it where it lies.
FEW_ROWS = 4


def pack(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_pack, Packer(context.target, seeks_zeros=context.flags.opt_level >= 2)))


def _pack(packer: Packer, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if operation.name == "tk.matmul":
        a, b = operands
        rows = a.shape[-2] if b.rank > 2 else dims.product(a.shape[:-1])
        return (
            _in_place(a, b) if dims.at_most(rows, FEW_ROWS) == 1 and not is_constant(b.value) else packer.multiply(a, b)
        )
    if operation.name == "tk.conv" and depthwise.suits(operation):
        return emit("conv", [stored(x) for x in operands], tensor_type(operation.result), **operation.attributes)
    return packer.convolve(operation, *operands) if operation.name == "tk.conv" else None


def _in_place(a: Tensor, b: Tensor) -> Tensor:
    """A product as a sum of products, with the vectors along whichever axis of `b` is contiguous."""
    if stride_of(b, -2) == 1:
        return (a.unsqueeze(-2) * b.move_axis(-1, -2).unsqueeze(-3)).sum(-1)
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
