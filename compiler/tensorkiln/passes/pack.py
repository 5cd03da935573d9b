"""Puts every product and convolution that is left into a form that has a kernel."""

from __future__ import annotations

from functools import partial

from tensorkiln.analysis.sharing import products_that_share
from tensorkiln.formats import format_named, plain
from tensorkiln.ir.operations import Operation
from tensorkiln.kernels.planning_sizes import lanes_of
from tensorkiln.packing.few_channels import along_rows, as_depthwise
from tensorkiln.packing.halves import halved
from tensorkiln.packing.products import Packer, is_taken_in_place, stride_of
from tensorkiln.primitives import Tensor, tk
from tensorkiln.primitives.constants import is_constant
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.walk import rewrite


def pack(module: Operation, context: TargetContext) -> Operation:
    return rewrite(module, (tk.Matmul, tk.Conv), partial(_pack, context, products_that_share(module)))


def _pack(context: TargetContext, sharing: set[Operation], product: tk.Product, operands: list[Tensor]) -> Tensor:
    (a, b), is_sparse, target = operands, product.has_sparse_rows is not None, context.target
    lanes = 1 if product.noted_format else lanes_of(b.dtype, target)
    if isinstance(product, tk.Conv):
        # Where nothing is fused, each of a sum's terms would be stored.
        for form in (along_rows, as_depthwise) if context.flags.opt_level else (as_depthwise,):
            if (convolved := form(product, a, b, lanes)) is not None:
                return convolved
    if is_taken_in_place(product):
        return _in_place(a, b)
    format = format_named(product.noted_format, a.dtype) or plain(a.dtype)
    if format.rows is not a.dtype:
        a, b = halved(a), halved(b) if is_constant(b.value) else b
    packer = Packer(target, format, seeks_zeros=is_sparse, shares=product in sharing)
    return packer.convolve(product, a, b) if isinstance(product, tk.Conv) else packer.multiply(a, b)


def _in_place(a: Tensor, b: Tensor) -> Tensor:
    """A product as a sum of products, with the vectors along whichever axis of `b` is contiguous."""
    if stride_of(b, -2) == 1:
        return (a.unsqueeze(-2) * b.move_axis(-1, -2).unsqueeze(-3)).sum(-1)
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
