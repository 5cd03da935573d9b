"""Holds a node to its operator's schema: the counts, the attributes, and the operands' types."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.frontends.onnx.attributes import read_attribute
from tensorkiln.frontends.onnx.opsets import describe_domain, split_name
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import (
    DeclaredTensorType,
    DType,
    MapType,
    NoneType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
)
from tensorkiln.operators.microsoft.omissions import reason_for_omitting
from tensorkiln.operators.registry import all_operators, has_operator, schema_of

_KINDS: Mapping[str, type] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TENSOR": Elements,
    "SPARSE_TENSOR": Elements,
    "TYPE_PROTO": Type,
}
_Option = OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Formal:
    name: str
    type_variable: str
    allowed: frozenset[str]
    is_required: bool
    is_homogeneous: bool


@dataclass(frozen=True)
class Schema:
    """An `OpSchema` in plain Python, which is far quicker to read."""

    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    input_counts: range
    output_counts: range
    attribute_kinds: Mapping[str, str]
    required: frozenset[str]
    defaults: Mapping[str, Any]
    has_function: bool

    def input(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]

    def output(self, position: int) -> Formal:
        return self.outputs[min(position, len(self.outputs) - 1)]


@cache
def _load(domain: str, name: str, opset: int) -> Schema | None:
    source: Any = schema_of(domain, name, opset)
    if source is None:
        return None
    constraints = {entry.type_param_str: frozenset(entry.allowed_type_strs) for entry in source.type_constraints}

    def formal(parameter: Any) -> Formal:
        allowed = constraints.get(parameter.type_str, frozenset([parameter.type_str]))
        is_required = parameter.option != _Option.Optional
        return Formal(parameter.name, parameter.type_str, allowed, is_required, parameter.is_homogeneous)

    attributes = source.attributes
    stated = {name: entry.default_value for name, entry in attributes.items()}
    return Schema(
        tuple(map(formal, source.inputs)),
        tuple(map(formal, source.outputs)),
        range(source.min_input, source.max_input + 1),
        range(source.min_output, source.max_output + 1),
        {name: entry.type.name for name, entry in attributes.items()},
        frozenset(name for name, entry in attributes.items() if entry.required),
        {name: read_attribute(value) for name, value in stated.items() if value.type != AttributeProto.UNDEFINED},
        source.has_function or source.has_context_dependent_function,
    )


def schema_for(node: Operation, opsets: Mapping[str, int]) -> Schema:
    domain, name = split_name(node.name)
    if domain not in opsets:
        raise InvalidError("bad-opset", f"the model imports no opset of {describe_domain(domain)}")
    schema = _load(domain, name, opsets[domain])
    if schema is not None and (schema.has_function or has_operator(domain, name)):
        return schema
    if schema is None and _load(domain, name, 2**30) is not None:
        message = f"{name} does not exist in opset {opsets[domain]}"
        raise InvalidError("unknown-operator", message, help="import a later opset")
    nearest = difflib.get_close_matches(name, [known for where, known in all_operators() if where == domain], 1, 0.8)
    help = f"did you mean {nearest[0]}?" if nearest and schema is None else None
    reason = reason_for_omitting(domain, name)
    if schema is None and not domain and reason is None:
        raise InvalidError("unknown-operator", f"ONNX has no operator '{name}'", help=help)
    message = f"the operator {name} of {describe_domain(domain)} is not supported"
    raise UnsupportedError(
        "unsupported-operator", message, help=reason or help or "export the model with standard operators"
    )


def _describe_counts(counts: range) -> str:
    if len(counts) == 1:
        return str(counts.start)
    return f"at least {counts.start}" if len(counts) > 2**16 else f"{counts.start} to {counts.stop - 1}"


def check_counts(node: Operation, schema: Schema) -> None:
    for what, values, counts in (
        ("inputs", node.operands, schema.input_counts),
        ("outputs", node.results, schema.output_counts),
    ):
        if len(values) not in counts:
            raise InvalidError("wrong-count", f"it has {len(values)} {what}, and must have {_describe_counts(counts)}")
    for position, operand in enumerate(node.operands):
        formal = schema.input(position)
        if isinstance(operand.type, NoneType) and formal.is_required and formal.is_homogeneous:
            raise InvalidError("wrong-count", f"its input '{formal.name}' is required, and is left out")


def read_attributes(node: Operation, schema: Schema) -> dict[str, Any]:
    """The node's attributes, with the schema's defaults. Graphs are regions, and are left to the caller."""
    attributes = dict(schema.defaults)
    graphs = node.attributes.get("tk.regions", ())
    for name, value in [*node.attributes.items(), *((name, None) for name in graphs)]:
        kind = schema.attribute_kinds.get(name)
        if kind is None and not name.startswith(("tk.", "_")):
            nearest = difflib.get_close_matches(name, schema.attribute_kinds, 1)
            help = f"did you mean '{nearest[0]}'?" if nearest else None
            raise InvalidError("bad-attribute", f"the operator has no attribute '{name}' in this opset", help=help)
        if kind is not None and not (kind == "GRAPH" and name in graphs):
            attributes[name] = _as_kind(name, value, kind)
    if missing := sorted(schema.required - {*attributes, *graphs}):
        raise InvalidError("bad-attribute", f"the attribute '{missing[0]}' is required")
    return attributes


def _as_kind(name: str, value: Any, kind: str) -> Any:
    if kind.endswith("S") and isinstance(value, tuple):
        # A forest's lists hold millions of items.
        is_plain = set(map(type, value)) == {_KINDS.get(kind[:-1])}
        if is_plain and (kind != "INTS" or -(2**63) <= min(value) <= max(value) < 2**63):
            return value
        return tuple(_as_kind(name, item, kind[:-1]) for item in value)
    if kind == "FLOAT" and isinstance(value, int):
        return float(value)
    if not isinstance(value, _KINDS.get(kind, ())) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise InvalidError("bad-attribute", f"the attribute '{name}' must be of type {kind.lower()}")
    return value


def element_name(dtype: DType) -> str:
    """A type as ONNX's documents spell it."""
    name: str = TensorProto.DataType.Name(dtype.onnx) if dtype.onnx else dtype.name
    return name.lower()


def type_name(type: Type) -> str:
    match type:
        case TensorType(dtype=dtype) | DeclaredTensorType(dtype=dtype) if dtype is not None:
            return f"tensor({element_name(dtype)})"
        case DType():
            return element_name(type)
        case SequenceType(element):
            return f"seq({type_name(element)})"
        case OptionalType(element):
            return f"optional({type_name(element)})"
        case MapType(key, value):
            return f"map({element_name(key)}, {type_name(value)})"
    return "unknown"


def check_operand_types(types: Sequence[Type], schema: Schema) -> None:
    chosen: dict[str, tuple[str, str]] = {}
    for position, type in enumerate(types):
        formal, name = schema.input(position), type_name(type)
        if isinstance(type, NoneType):
            continue
        if name not in formal.allowed:
            allowed = ", ".join(sorted(formal.allowed))
            raise InvalidError("type-mismatch", f"its input '{formal.name}' is {name}, and must be one of: {allowed}")
        first, first_name = chosen.setdefault(formal.type_variable, (formal.name, name))
        if formal.is_homogeneous and first_name != name:
            message = f"its inputs '{first}' and '{formal.name}' must have one type, but are {first_name} and {name}"
            raise InvalidError("type-mismatch", message, help="insert a Cast")
