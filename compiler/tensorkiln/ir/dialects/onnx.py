"""The structure of the ONNX level. Each operator's schema is checked when it is lowered."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.definitions import define
from tensorkiln.ir.dialects import rules
from tensorkiln.ir.dialects.func import verify_terminator
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import NoneType


def _verify_node(operation: Operation) -> None:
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
define("onnx.None", _verify_none)
define("onnx.Yield", verify_terminator, terminator=True)
