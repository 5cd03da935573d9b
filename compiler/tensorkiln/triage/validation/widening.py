"""Rewrites a model to compute in a wider type, so that an oracle can say what the exact result is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from tensorkiln.data.values import Datum
from tensorkiln.ir.types import BF16, F16, F32, DType

_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype")


def bodies(body: ModelProto | GraphProto | FunctionProto) -> Iterator[GraphProto | FunctionProto]:
    """Every graph and function, nested ones first."""
    if isinstance(body, ModelProto):
        yield from bodies(body.graph)
        for function in body.functions:
            yield from bodies(function)
        return
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from bodies(attribute.g)
    yield body


def widen_model(model: ModelProto, wide: DType) -> None:
    narrow = {dtype.onnx for dtype in _narrower_than(wide)}
    for body in list(bodies(model)):
        tensors = [attribute.t for node in body.node for attribute in node.attribute if attribute.HasField("t")]
        del body.value_info[:]
        if isinstance(body, GraphProto):
            tensors += body.initializer
            for port in (*body.input, *body.output):
                _widen_type(port.type, narrow, wide)
        for tensor in tensors:
            _widen_tensor(tensor, narrow, wide)
        for position in reversed(range(len(body.node))):
            if (following := _widen_node(body.node[position], narrow, wide)) is not None:
                body.node.insert(position + 1, following)


def widen_value(value: Datum, wide: DType) -> Datum:
    if isinstance(value, list):
        return [widen_value(element, wide) for element in value]
    is_narrow = isinstance(value, np.ndarray) and any(value.dtype == dtype.numpy for dtype in _narrower_than(wide))
    return value.astype(wide.numpy) if is_narrow else value


def narrow_like(value: Datum, like: Datum) -> Datum:
    """A widened model's output, rounded once to the type that the model itself gives."""
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return [narrow_like(one, other) for one, other in zip(value, like, strict=True)]
    if isinstance(value, np.ndarray) and isinstance(like, np.ndarray) and value.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return value.astype(like.dtype)
    return value


def _narrower_than(wide: DType) -> list[DType]:
    return [dtype for dtype in (F16, BF16, F32) if dtype.bits < wide.bits]


def _widen_type(type: TypeProto, narrow: set[int], wide: DType) -> None:
    kind = type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _widen_type(getattr(type, kind).elem_type, narrow, wide)
    elif kind == "tensor_type" and type.tensor_type.elem_type in narrow:
        type.tensor_type.elem_type = wide.onnx


def _widen_tensor(tensor: TensorProto, narrow: set[int], wide: DType) -> None:
    if tensor.data_type in narrow:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(wide.numpy), tensor.name))


def _widen_node(node: NodeProto, narrow: set[int], wide: DType) -> NodeProto | None:
    """A rounding that the model asks for is part of its meaning. It stays, and the node that is returned follows it."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    for name in _TYPE_ATTRIBUTES:
        if name in attributes and attributes[name].i in narrow:
            attributes[name].i = wide.onnx
    rounds = node.op_type == "Cast" and "to" in attributes and attributes["to"].i in narrow
    is_f32 = (node.op_type == "Constant" and attributes.keys() & {"value_float", "value_floats"}) or (
        node.op_type == "ConstantOfShape" and not attributes
    )
    if not (rounds or (is_f32 and F32.onnx in narrow)):
        return None
    name, node.output[0] = node.output[0], f"{node.output[0]} before widening"
    return helper.make_node("Cast", [node.output[0]], [name], to=wide.onnx)
