"""Which version of each domain a model speaks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx.defs
from onnx import OperatorSetIdProto

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.frontends.onnx.types import read_domain

_NEWEST = {domain: newest for domain, (_, newest) in onnx.defs.C.schema_version_map().items()}
_MAX_VERSION = 2**31 - 1


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = read_domain(entry.domain)
        if not 1 <= entry.version <= _MAX_VERSION:
            raise InvalidError("bad-opset", f"{describe_domain(domain)} has no opset {entry.version}")
        # Of several imports of one domain the highest counts, as onnx.proto says.
        opsets[domain] = max(entry.version, opsets.get(domain, 0))
    return opsets


def check_known(opsets: Mapping[str, int], used: Iterable[str]) -> None:
    """Only the domains in use count: ONNX Runtime's tools import every domain that they know, at its newest."""
    for domain in used:
        if opsets[domain] > _NEWEST.get(domain, _MAX_VERSION):
            message = f"opset {opsets[domain]} of {describe_domain(domain)} is newer than any that we know"
            advice = f"export the model with opset {_NEWEST[domain]} or lower"
            raise UnsupportedError("unsupported-opset", message, help=advice)


def describe_domain(domain: str) -> str:
    return f"the domain '{domain}'" if domain else "the default domain"


def find_schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, opset, domain) if onnx.defs.has(op_type, opset, domain) else None


def means_the_same(domain: str, op_type: str, opset: int, other_opset: int) -> bool:
    one, other = find_schema(domain, op_type, opset), find_schema(domain, op_type, other_opset)
    return one is None or (other is not None and one.since_version == other.since_version)


def split_name(name: str) -> tuple[str, str]:
    """The domain and the operator in an operation's name."""
    domain, _, op_type = name.removeprefix("onnx.").rpartition(".")
    return domain, op_type
