"""Writes ONNX-level IR as ONNX again: for the oracles, for reduced cases, and for schemas' function bodies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper, numpy_helper

from tensorkiln.frontends.onnx.meanings import (
    BINDING,
    binding_in_onnx_file,
    binding_of,
    declared_squeeze_axes,
    open_choice,
)
from tensorkiln.frontends.onnx.metadata import write_metadata
from tensorkiln.frontends.onnx.opsets import find_schema, split_name
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Block, Operation, Value, entry_function
from tensorkiln.ir.types import (
    DeclaredTensorType,
    MapType,
    NoneType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    UnknownType,
)

# The first version in which an initializer need not be an input too.
_OLDEST_IR_VERSION = 4
_AXES_BECOME_AN_INPUT = 13


def export_model(module: Operation) -> ModelProto:
    function = entry_function(module)
    opsets = dict(function.attributes["tk.opsets"])
    for node in function.body.walk():
        opsets = node.attributes.get("tk.opsets", {}) | opsets
    exporter = _Exporter(opsets)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = max(_OLDEST_IR_VERSION, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    model = ModelProto(ir_version=ir_version, opset_import=imports, producer_name="tensorkiln")
    names, types = function.attributes.get("tk.output_names", ()), function.attributes.get("tk.output_types", ())
    exporter.write_graph(model.graph, function.body, names, types)
    if (binding := binding_of(module)) is not binding_in_onnx_file(function.body):
        write_metadata(model, {BINDING: binding})
    return model


def export_node(operation: Operation, opsets: Mapping[str, int]) -> NodeProto:
    node = NodeProto()
    _Exporter(opsets).write_node(node, operation)
    return node


def export_type(type: Type) -> TypeProto:
    match type:
        case DeclaredTensorType(dtype, shape):
            return helper.make_tensor_type_proto(dtype.onnx if dtype else 0, shape)
        case TensorType(dtype, sizes):
            return helper.make_tensor_type_proto(dtype.onnx, [n if isinstance(n, int) else None for n in sizes])
        case SequenceType(element):
            return helper.make_sequence_type_proto(export_type(element))
        case OptionalType(element):
            return helper.make_optional_type_proto(export_type(element))
        case MapType(key, value):
            return helper.make_map_type_proto(key.onnx, export_type(value))
    return TypeProto()


class _Exporter:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()

    def write_graph(
        self, graph: GraphProto, block: Block, names: Sequence[str] = (), types: Sequence[Type] = ()
    ) -> None:
        """`names` and `types` are those of the outputs, where the block has any of its own."""
        graph.name = "main" if names else "body"
        graph.input.extend(self._describe(argument) for argument in block.arguments)
        outputs = block.terminator.operands
        for output, name in zip(outputs, names, strict=False):
            self._name(output, name)
        own = set(block.arguments)
        for operation in block.operations[:-1]:
            own.update(operation.results)
            if operation.name == "onnx.Constant" and "value" in operation.attributes:
                array = np.asarray(operation.attributes["value"].read())
                graph.initializer.append(numpy_helper.from_array(array, self._name(operation.result)))
            elif operation.name != "onnx.None":
                self.write_node(graph.node.add(), operation)
                if (axes := declared_squeeze_axes(operation)) is not None:
                    self._state_axes(graph, operation, axes)
                declared = (value for value in operation.results if not isinstance(value.type, UnknownType | NoneType))
                graph.value_info.extend(self._describe(value) for value in declared if value not in outputs)
        for position, output in enumerate(outputs):
            if output not in own or (names and self._name(output) != names[position]):
                # A graph's output has to be a value of that graph, under the output's own name.
                source, output = output, Value(output.type, name=names[position] if names else None)
                graph.node.add(op_type="Identity", input=[self._name(source)], output=[self._name(output)])
            own.discard(output)
            graph.output.append(self._describe(output, types[position] if types else None))

    def write_node(self, node: NodeProto, operation: Operation) -> None:
        domain, node.op_type = split_name(operation.name)
        node.domain = domain
        if operation.location.node:
            node.name = self._claim(operation.location.node, "node:")
        node.input.extend(map(self._name, operation.operands))
        node.output.extend(map(self._name, operation.results))
        schema = find_schema(domain, node.op_type, self._opsets.get(domain, 1))
        stated: Mapping[str, Any] = schema.attributes if schema else {}
        for name, value in operation.attributes.items():
            if not name.startswith("tk."):
                node.attribute.append(
                    _export_attribute(name, value, int(stated[name].type) if name in stated else None)
                )
        for name, region in zip(operation.attributes.get("tk.regions", ()), operation.regions, strict=False):
            self.write_graph(node.attribute.add(name=name, type=AttributeProto.GRAPH).g, region.blocks[0])
        kept = ("tk.opsets", open_choice(operation))
        write_metadata(node, {key: value for key, value in operation.attributes.items() if key in kept})

    def _state_axes(self, graph: GraphProto, squeeze: Operation, axes: Sequence[int]) -> None:
        """Mends the last node, so that tools which pass over its metadata drop the same axes."""
        node = graph.node[-1]
        del node.input[1:], node.attribute[:]
        if not axes:
            node.op_type = "Identity"
        elif squeeze.attributes.get("tk.opsets", self._opsets).get("", 1) < _AXES_BECOME_AN_INPUT:
            node.attribute.append(helper.make_attribute("axes", axes))
        else:
            node.input.append(self._claim("axes", "value:"))
            graph.initializer.append(numpy_helper.from_array(np.array(axes, np.int64), node.input[1]))

    def _describe(self, value: Value, type: Type | None = None) -> ValueInfoProto:
        type = value.type if type is None or isinstance(type, UnknownType) else type
        return ValueInfoProto(name=self._name(value), type=None if isinstance(type, UnknownType) else export_type(type))

    def _name(self, value: Value, wish: str | None = None) -> str:
        if isinstance(value.type, NoneType):
            return ""
        if value not in self._names:
            self._names[value] = self._claim(wish or value.name or "value", "value:")
        return self._names[value]

    def _claim(self, wish: str, namespace: str) -> str:
        name = wish
        while namespace + name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(namespace + name)
        return name


def _export_attribute(name: str, value: Any, stated_type: Any) -> AttributeProto:
    """Only the schema knows the type of an empty list."""
    if value == ():
        return AttributeProto(name=name, type=stated_type or AttributeProto.INTS)
    return helper.make_attribute(name, list(map(_plain, value)) if isinstance(value, tuple) else _plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Elements):
        return numpy_helper.from_array(np.asarray(value.read()))
    return export_type(value) if isinstance(value, Type) else value
