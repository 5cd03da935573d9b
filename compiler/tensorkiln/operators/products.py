"""Matrix products, and the determinant."""

from __future__ import annotations

from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.determinant import determinant
from tensorkiln.maths.einsum import einsum
from tensorkiln.maths.grouped_products import grouped_product
from tensorkiln.maths.products import matrix_product, scaled_product, swap_last_axes
from tensorkiln.operators.registry import Node, operator
from tensorkiln.primitives import Tensor

operator("MatMul")(matrix_product)
operator("Einsum")(einsum)
operator("Det")(determinant)


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, node: Node, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    """Integers are scaled by a fraction in f64, and the sum rounds towards zero."""
    check_rank(a, 2 if node.opset < 29 else max(a.rank, 1), "A")
    check_rank(b, 2, "B")
    return scaled_product(swap_last_axes(a, transA), swap_last_axes(b, transB), c, alpha=alpha, beta=beta)


@operator("GroupedMatMul")
def grouped_matmul(x: Tensor, weights: Tensor, chosen: Tensor, bias: Tensor | None = None, *, transB: int) -> Tensor:
    """Rows are sorted by group, and each group in use takes one product. A group out of range is an error."""
    return grouped_product(x, swap_last_axes(weights, transB), chosen, bias)
