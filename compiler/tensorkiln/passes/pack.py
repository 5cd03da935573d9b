"""Puts every product and convolution that is left into a form that has a kernel."""

from __future__ import annotations

from functools import partial

from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.formats import plain
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.kernels import depthwise
from tensorkiln.packing.products import Packer, stored, stride_of
from tensorkiln.primitives import Tensor, tk
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.tensor import emit_like
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.walk import rewrite
from tensorkiln.targets.target import Target

# Packing a matrix at run time costs about as much as multiplying this many rows by it where it lies.
FEW_ROWS = 4


def pack(module: Operation, context: TargetContext) -> Operation:
    return rewrite(module, (tk.Matmul, tk.Conv), partial(_pack, context.target, products_that_share(module)))


def _pack(target: Target, sharing: set[Operation], product: tk.Product, operands: list[Tensor]) -> Tensor:
    (a, b), is_sparse = operands, product.has_sparse_rows is not None
    packer = Packer(target, plain(a.dtype), seeks_zeros=is_sparse, shares=product in sharing)
    if isinstance(product, tk.Conv):
        return (
            emit_like(product, [stored(a), stored(b)]) if depthwise.suits(product) else packer.convolve(product, a, b)
        )
    rows = a.shape[-2] if b.rank > 2 else dims.product(a.shape[:-1])
    return _in_place(a, b) if dims.at_most(rows, FEW_ROWS) == 1 and not is_constant(b.value) else packer.multiply(a, b)


def _in_place(a: Tensor, b: Tensor) -> Tensor:
    """A product as a sum of products, with the vectors along whichever axis of `b` is contiguous."""
    if stride_of(b, -2) == 1:
        return (a.unsqueeze(-2) * b.move_axis(-1, -2).unsqueeze(-3)).sum(-1)
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
