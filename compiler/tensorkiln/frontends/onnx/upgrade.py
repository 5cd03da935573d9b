"""Brings a model of opset 6 or lower up to opset 7, the oldest that lowering knows.

ONNX's own version converter has no step for fifteen of these operators, and needs fixed shapes for broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
import onnx.parser
from onnx import FunctionProto, TensorProto

from tensorkiln.diagnostics import Findings, InvalidError, RejectionError, UnsupportedError
from tensorkiln.frontends.onnx.opsets import find_schema, split_name
from tensorkiln.frontends.onnx.schema_functions import expand_function, function_opsets
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Block, Operation
from tensorkiln.ir.types import INT64, DeclaredTensorType, UnknownType

OLDEST_OPSET = 7

# Hints and switches that later opsets do without.
_DROPPED = ("consumed_inputs", "is_test", "broadcast", "output_sequence")
# Gives `b` trailing axes of size 1, so that its first axis meets `axis` of `a`. Lowering folds all but the Reshape.
_ALIGN = """
<domain: "", opset_import: ["": 15]>
Align <axis> (a, b) => (aligned) {
    sizes = Shape <start: int = @axis> (a)
    rank = Shape(sizes)
    ones = ConstantOfShape <value = int64[1] {1}> (rank)
    own = Shape(b)
    padded = Concat <axis = 0> (own, ones)
    zero = Constant <value_ints = [0]> ()
    shape = Slice(padded, zero, rank)
    aligned = Reshape <allowzero = 1> (b, shape)
}
"""

# An upgrade changes its node in place, and gives any operations that must come before it.
Upgrade = Callable[[Operation], list[Operation] | None]


def upgrade(block: Block, opset: int, findings: Findings) -> None:
    operations: list[Operation] = []
    for node in block.operations:
        for inner in node.blocks():
            upgrade(inner, opset, findings)
        try:
            operations += [*_upgrade_node(node, opset), node]
        except RejectionError as rejection:
            findings.reject(rejection, node.location)
    block.operations = operations


def _upgrade_node(node: Operation, opset: int) -> list[Operation]:
    domain, op_type = split_name(node.name)
    schema = find_schema(domain, op_type, opset) if not domain else None
    if schema is None:
        return []
    broadcasts = node.attributes.get("broadcast")
    for name in _DROPPED:
        if name in schema.attributes:
            node.attributes.pop(name, None)
    if "broadcast" in schema.attributes and "axis" in node.attributes:
        axis = node.attributes.pop("axis")
        return _align_second_operand(node, axis) if broadcasts else []
    step = _UPGRADES.get((op_type, schema.since_version))
    return (step(node) if step else None) or []


@cache
def _align_function() -> FunctionProto:
    return onnx.parser.parse_function(_ALIGN)


def _align_second_operand(node: Operation, axis: object) -> list[Operation]:
    if len(node.operands) != 2:
        return []
    call = Operation("onnx.Align", node.operands, [UnknownType()], node.location, {"axis": axis})
    body = expand_function(_align_function(), call)
    mapping = dict(zip(body.arguments, node.operands, strict=True))
    operations = [operation.clone(mapping) for operation in body.operations[:-1]]
    for operation in operations:
        operation.attributes["tk.opsets"] = function_opsets(_align_function())
    node.operands[1] = operations[-1].result
    return operations


def _cast(node: Operation) -> None:
    name = node.attributes.get("to")
    if isinstance(name, str):
        node.attributes["to"] = dict(TensorProto.DataType.items()).get(name.upper(), name)


def _concat(node: Operation) -> None:
    node.attributes.setdefault("axis", 1)


def _lp_pool(node: Operation) -> None:
    power = node.attributes.get("p", 2.0)
    if not isinstance(power, float) or not power.is_integer() or abs(power) > 2**31:
        raise UnsupportedError("unsupported-attribute", f"p is {power}, and only whole numbers are supported")
    node.attributes["p"] = int(power)


def _pad(node: Operation) -> None:
    if "paddings" in node.attributes:
        node.attributes["pads"] = node.attributes.pop("paddings")


def _prelu(node: Operation) -> list[Operation] | None:
    """A vector of slopes had one for each channel."""
    shape = getattr(node.operands[-1].type, "shape", None) if node.operands else None
    return _align_second_operand(node, 1) if shape is not None and len(shape) == 1 else None


def _reshape(node: Operation) -> list[Operation]:
    sizes = node.attributes.pop("shape", None)
    if not isinstance(sizes, tuple) or not all(isinstance(size, int) for size in sizes):
        raise InvalidError("bad-attribute", "before opset 5, Reshape needs the attribute 'shape', a list of integers")
    value = Elements.of(np.array(sizes, np.int64))
    constant = Operation(
        "onnx.Constant", (), [DeclaredTensorType(INT64, (len(sizes),))], node.location, {"value": value}
    )
    node.operands.append(constant.result)
    return [constant]


def _selu(node: Operation) -> None:
    node.attributes = {"alpha": 1.6732, "gamma": 1.0507} | node.attributes


def _tile(node: Operation) -> None:
    message = "before opset 6, Tile takes its axis at run time, which is not supported"
    raise UnsupportedError("unsupported-opset", message, help="export the model with a newer opset")


def _upsample(node: Operation) -> None:
    height, width = (node.attributes.pop(name, None) for name in ("height_scale", "width_scale"))
    if not isinstance(height, float) or not isinstance(width, float):
        raise InvalidError(
            "bad-attribute", "before opset 7, Upsample needs the floats 'height_scale' and 'width_scale'"
        )
    node.attributes["scales"] = (1.0, 1.0, height, width)
    if node.attributes.get("mode") == "bilinear":
        node.attributes["mode"] = "linear"


_UPGRADES: dict[tuple[str, int], Upgrade] = {
    ("Cast", 1): _cast,
    ("Concat", 1): _concat,
    ("GlobalLpPool", 1): _lp_pool,
    ("LpPool", 1): _lp_pool,
    ("Pad", 1): _pad,
    ("PRelu", 1): _prelu,
    ("PRelu", 6): _prelu,
    ("Reshape", 1): _reshape,
    ("Selu", 1): _selu,
    ("Tile", 1): _tile,
    ("Upsample", 1): _upsample,
}
