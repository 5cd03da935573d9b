"""ONNX's conventions for operands, graph attributes and declared results."""

from __future__ import annotations

from typing import TypeGuard

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.dims import Shape
from tensorkiln.ir.types import DeclaredTensorType
from tensorkiln.maths.checks import vector_of
from tensorkiln.operators.registry import Node, Subgraph
from tensorkiln.primitives import Tensor


def check_results(body: Subgraph, name: str, count: int) -> None:
    if len(body.result_types) != count:
        raise InvalidError("wrong-count", f"its {name} has {len(body.result_types)} outputs, and must have {count}")


def is_given(operand: Tensor | None) -> TypeGuard[Tensor]:
    """Exporters write an empty tensor for an operand that they mean to leave out."""
    return operand is not None and operand.count != 0


def declared_shape(node: Node) -> tuple[int | str | None, ...] | None:
    declared = node.declared[0]
    return declared.shape if isinstance(declared, DeclaredTensorType) else None


def read_sizes(shape: Tensor, node: Node) -> Shape:
    """The sizes of the node's result. If not even their number is known, it is that of the declared result."""
    declared = None if isinstance(shape.count, int) else declared_shape(node)
    return (shape if declared is None else vector_of(shape, len(declared), "the shape")).dims()
