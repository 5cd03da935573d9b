"""States the schemas that the `onnx` package lacks, each from one line of text and its function's keywords."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx.defs import OpSchema, get_schema

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir.types import BF16, F16, F32, DeclaredTensorType, DType
from tensorkiln.operators.registry import Function, Node, operator, state_schema
from tensorkiln.primitives import Tensor

_REAL, _BYTE = "float float16 bfloat16 double", "int8 uint8"
# Operands with one variable have one type. A variable that is not listed is the name of a type.
_TYPE_VARIABLES = {
    "T": _REAL,
    "V": _REAL,
    "A": _BYTE,
    "B": _BYTE,
    "C": _BYTE,
    "Index": "int32 int64",
    "Stored": f"{_BYTE} int16 uint16 int32 int4 uint4 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1",
    "Float": "float float16 bfloat16",
    "Prompt": "int32 float float16",
    "Short": "int16 uint16",
    "OtherShort": "int16 uint16",
    "Word": "int32 uint32",
    "Hashed": "int32 uint32 int64 uint64 float double string",
    "Packed": "uint8 float8e4m3fn",
    "Scale": "float float16 bfloat16 float8e8m0 float8e4m3fn",
    "Cache": f"{_REAL} {_BYTE} float8e4m3fn",
    "Any": f"{_REAL} {_BYTE}",
    "Number": "float double int16 int32 int64",
    "Data": f"{_REAL} {_BYTE} int16 uint16 int32 uint32 int64 uint64 bool string",
}
# Whatever Identity takes, sequences included.
_ANY_VALUE = "Value"
_ATTRIBUTE_KINDS = {"int": "INT", "float": "FLOAT", "str": "STRING", "Subgraph": "GRAPH"}
_ATTRIBUTE_KINDS |= {f"Sequence[{item}]": f"{kind}S" for item, kind in _ATTRIBUTE_KINDS.items()}
_OPTIONS = {"?": OpSchema.FormalParameterOption.Optional, "*": OpSchema.FormalParameterOption.Variadic}


def _formal(text: str) -> OpSchema.FormalParameter:
    name, variable = text.split(":")
    type = variable if variable in (*_TYPE_VARIABLES, _ANY_VALUE) else f"tensor({variable})"
    option = _OPTIONS.get(name[-1], OpSchema.FormalParameterOption.Single)
    return OpSchema.FormalParameter(name.rstrip("?*"), type, param_option=option, is_homogeneous=name[-1] != "*")


def _attribute(name: str, annotation: str, is_required: bool) -> OpSchema.Attribute:
    kind = getattr(OpSchema.AttrType, _ATTRIBUTE_KINDS[annotation.removesuffix(" | None")])
    return OpSchema.Attribute(name, kind, required=is_required)


def refuse(**features: object) -> None:
    """Rejects the first of these operands and attributes that is in use."""
    for name, given in features.items():
        if isinstance(given, Tensor) or given:
            raise UnsupportedError(
                "unsupported-operator", f"'{name}' is not supported", help="export the model without it"
            )


def filled_out(operands: Sequence[Any], count: int) -> list[Any]:
    """A node's operands, with None for those that it leaves off their end."""
    return [*operands, *[None] * (count - len(operands))]


def declared_float(node: Node, position: int) -> DType:
    """The type of a result that nothing but its declaration decides. Without one it is f32."""
    declared = node.declared[position] if position < len(node.declared) else None
    dtype = declared.dtype if isinstance(declared, DeclaredTensorType) else None
    return dtype if dtype in (F16, BF16) else F32


def contributed(
    name: str,
    signature: str,
    *,
    hints: Mapping[str, str] = {},
    like: tuple[str, int] | None = None,
    domain: str = "com.microsoft",
    widens: bool = True,
    decides: bool = False,
) -> Callable[[Function], Function]:
    """Registers an operator with a `signature` such as "X:T bias?:T -> Y:T", where ? is optional and * is variadic.

    Its attributes are its keywords, and the `hints` that change no result, each with the name of its Python type.
    It also has those of the standard operator and opset that it is `like`, with their defaults.
    """

    def schema(function: Callable[..., object]) -> OpSchema:
        inputs, outputs = ([_formal(text) for text in side.split()] for side in signature.split("->"))
        attributes = {
            keyword.name: _attribute(keyword.name, keyword.annotation, keyword.default is keyword.empty)
            for keyword in inspect.signature(function).parameters.values()
            if keyword.kind is keyword.KEYWORD_ONLY and keyword.name != "node"
        }
        attributes |= {hint: _attribute(hint, annotation, False) for hint, annotation in hints.items()}
        attributes |= get_schema(*like).attributes if like else {}
        types = [(key, [f"tensor({type})" for type in names.split()], "") for key, names in _TYPE_VARIABLES.items()]
        values = {*get_schema("Identity").type_constraints[0].allowed_type_strs, "seq(tensor(bfloat16))"}
        types.append((_ANY_VALUE, sorted(values), ""))
        used = [entry for entry in types if any(formal.type_str == entry[0] for formal in inputs + outputs)]
        listed = [*attributes.values()]
        return OpSchema(name, domain, 1, inputs=inputs, outputs=outputs, type_constraints=used, attributes=listed)

    def register(function: Function) -> Function:
        state_schema(domain, name, lambda: schema(function))
        return operator(name, domain=domain, widens=widens, decides=decides)(function)

    return register
