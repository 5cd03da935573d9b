"""The bodies that ONNX itself gives some of its operators, as ONNX-level IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, OperatorSetIdProto

from tensorkiln.diagnostics import Findings, InvalidError
from tensorkiln.frontends.onnx.attributes import read_attribute
from tensorkiln.frontends.onnx.export import export_node, export_type
from tensorkiln.frontends.onnx.graphs import GraphReader
from tensorkiln.frontends.onnx.local_functions import LocalFunctions
from tensorkiln.frontends.onnx.opsets import find_schema, read_opsets, split_name
from tensorkiln.frontends.onnx.scopes import Frame, Scope
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.ir.types import NoneType, Type


def schema_function(call: Operation, operand_types: Sequence[Type], opsets: Mapping[str, int]) -> FunctionProto | None:
    """The body of the call's operator, or None if it has none for operands of these types.

    The schema's default attributes come as the function's own. A body that would embed the call's regions is not given.
    """
    domain, op_type = split_name(call.name)
    schema: Any = find_schema(domain, op_type, opsets[domain])
    if schema is None or call.regions:
        return None
    dependent = schema.context_dependent_function_opset_versions
    versions = [*schema.function_opset_versions, *dependent]
    if not versions:
        return None
    # Lowering knows every opset, so a body that is written in a later one than the model's serves as well.
    version = max((version for version in versions if version <= opsets[domain]), default=min(versions))
    stated = (attribute.default_value for attribute in schema.attributes.values())
    defaults = [default for default in stated if default.type != AttributeProto.UNDEFINED]
    if version in dependent:
        node = export_node(call, opsets)
        node.attribute.extend(default for default in defaults if default.name not in call.attributes)
        types = [export_type(type).SerializeToString() for type in operand_types]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (ValueError, RuntimeError, LookupError):
            return None
    else:
        body = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(defaults)
    if domain not in function_opsets(function):
        function.opset_import.append(OperatorSetIdProto(domain=domain, version=version))
    return function if function.node else None


def function_opsets(function: FunctionProto) -> dict[str, int]:
    """The opsets that the body is written in."""
    return read_opsets(function.opset_import)


def expand_function(function: FunctionProto, call: Operation) -> Block:
    """The body, with one argument for each of the call's operands, ending in an `onnx.Yield` of one value a result.

    An argument or a yielded value has `NoneType` where the call leaves it out. Every operation has the call's location.
    """
    findings, opsets = Findings(), function_opsets(function)
    attributes = {default.name: read_attribute(default) for default in function.attribute_proto} | call.attributes
    block = Block(Value(operand.type, name=operand.name) for operand in call.operands)
    scope = Scope(block, Frame(opsets, f"{call.location.node or call.location.op}/", attributes), 0)
    wanted = [
        name if not isinstance(result.type, NoneType) else None
        for name, result in zip(function.output, call.results, strict=False)
    ]
    trimmed = FunctionProto(input=function.input, output=filter(None, wanted), node=function.node)
    reader = GraphReader(call.location.file, findings, opsets, LocalFunctions())
    made = iter(reader.read_body(trimmed, block.arguments, scope, call.location))
    if findings.diagnostics:
        first = findings.diagnostics[0]
        raise InvalidError(first.code, f"in the operator's definition, {first.message}")
    outputs = [next(made) if name else scope.none(call.location) for name in wanted]
    block.operations.append(Operation("onnx.Yield", outputs, (), call.location))
    for operation in block.walk():
        operation.location = call.location
    return block
