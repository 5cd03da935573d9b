"""The few operations of torch-mlir in which it writes an ONNX model."""

from __future__ import annotations

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.definitions import Surroundings, define
from tensorkiln.ir.dialects import rules
from tensorkiln.ir.dialects.func import verify_terminator
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import DeclaredTensorType, NoneType, TorchType

NONE = TorchType("none", NoneType())


def _verify_operator(operation: Operation) -> None:
    rules.attribute(operation, "name", str, "a string")
    for region in range(len(operation.regions)):
        rules.single_block(operation, region, "torch.operator_terminator")


def _verify_literal(operation: Operation) -> None:
    rules.check_counts(operation, 0, 1)
    rules.attribute(operation, "value", Elements, "a constant tensor")
    type = operation.result.type
    if not isinstance(type, TorchType) or not isinstance(type.meaning, DeclaredTensorType):
        raise rules.wrong_type("the result", "a !torch.vtensor", type)


def _verify_none(operation: Operation) -> None:
    rules.check_counts(operation, 0, 1)
    rules.check_type("the result", operation.result.type, NONE)


def _verify_terminator_parent(operation: Operation, surroundings: Surroundings) -> None:
    rules.check_parent(surroundings.parent, "torch.operator")


define("torch.operator", _verify_operator)
define("torch.operator_terminator", verify_terminator, terminator=True, verify_placement=_verify_terminator_parent)
define("torch.vtensor.literal", _verify_literal)
define("torch.constant.none", _verify_none)
