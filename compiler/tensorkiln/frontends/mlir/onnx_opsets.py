"""Which opsets a function in torch-mlir's form speaks, and which domain an operator comes from."""

from __future__ import annotations

from collections.abc import Mapping

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.mlir.onnx_attributes import onnx_value
from tensorkiln.frontends.onnx.opsets import find_schema
from tensorkiln.ir.dialects.onnx import check_opsets
from tensorkiln.ir.operations import Operation

_FUNCTION_VERSION = "torch.onnx_meta.opset_version"
_OTHER_DOMAINS = "torch.onnx_meta.opset_versions"
_NODE_VERSION = "torch.onnx_meta.version"
_NEWEST = 2**30


def read_opsets(operation: Operation, outer: dict[str, int]) -> dict[str, int]:
    """The opsets within a module, a function or a node: what it states, over those around it."""
    attributes = operation.attributes
    others = attributes.get(_OTHER_DOMAINS, {})
    if not isinstance(others, dict):
        raise InvalidError("bad-opset", f"'{_OTHER_DOMAINS}' must be a dictionary of domains and their versions")
    stated = {"" if domain == "ai.onnx" else domain: onnx_value(version) for domain, version in others.items()}
    if (version := attributes.get(_NODE_VERSION, attributes.get(_FUNCTION_VERSION))) is not None:
        stated[""] = onnx_value(version)
    check_opsets(stated)
    return outer | stated if stated else outer


def missing_opset() -> InvalidError:
    return InvalidError(
        "bad-opset",
        "the function does not say which opset of ONNX its operators follow",
        help=f"add `attributes {{{_FUNCTION_VERSION} = 21 : si64}}` after its type, with the model's opset",
    )


def find_domain(op_type: str, opsets: Mapping[str, int]) -> str:
    """torch-mlir drops a node's domain. It is the imported one that has the operator, or else the one that may."""
    if find_schema("", op_type, opsets.get("", _NEWEST)) is not None:
        return ""
    others = [domain for domain in opsets if domain]
    known = [domain for domain in others if find_schema(domain, op_type, opsets[domain]) is not None]
    vendors = sorted((domain for domain in others if not domain.startswith("ai.onnx")), key="com.microsoft".__ne__)
    return next(iter(known + vendors), "")
