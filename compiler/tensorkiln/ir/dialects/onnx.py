"""The structure of the ONNX level. Each operator's schema is checked when it is lowered."""

from __future__ import annotations

from collections.abc import Mapping

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.definitions import define
from tensorkiln.ir.dialects import rules
from tensorkiln.ir.dialects.func import verify_terminator
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import NoneType, TensorType


def check_opsets(opsets: Mapping[object, object]) -> None:
    for domain, version in opsets.items():
        if not isinstance(domain, str) or not domain.isprintable():
            raise InvalidError("bad-opset", "the name of a domain must be a string")
        if not isinstance(version, int) or not 1 <= version < 2**31:
            raise InvalidError("bad-opset", f"the version of an opset must be a positive integer, not {version!r:.40}")


def _verify_constant(operation: Operation) -> None:
    rules.check_counts(operation, 0, 1)
    type = rules.attribute(operation, "value", Elements, "a constant tensor").type
    if not isinstance(type, TensorType) or not type.dtype.onnx:
        raise rules.wrong_type("the value", "a tensor of one of ONNX's types", type)


def _verify_node(operation: Operation) -> None:
    if "tk.opsets" in operation.attributes:
        check_opsets(rules.attribute(operation, "tk.opsets", dict, "a dictionary"))
    names = operation.attributes.get("tk.regions", ())
    if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidError("invalid-attribute", "attribute 'tk.regions' must be an array of strings")
    rules.check_counts(operation, None, None, regions=len(names))
    for region in range(len(names)):
        rules.single_block(operation, region, "onnx.Yield")


def _verify_none(operation: Operation) -> None:
    rules.check_counts(operation, 0, 1)
    rules.check_type("the result", operation.result.type, NoneType())


define("onnx.*", _verify_node)
define("onnx.Constant", _verify_constant)
define("onnx.None", _verify_none)
define("onnx.Yield", verify_terminator, terminator=True)
