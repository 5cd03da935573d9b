"""Cuts the weights out of a serialised model, so that protobuf never copies them.

Each large tensor becomes external data that points back into the model's own file. Only messages large enough to hold
such a tensor are walked; everything else passes through as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from onnx import AttributeProto, ModelProto, TensorProto

# The location of external data that lies in the model's own file. No real path holds this character.
OWN_FILE = "\0"

_LARGE_BYTES = 1024
# Protobuf itself refuses anything deeper, so there is nothing to gain from walking on.
_MAX_DEPTH = 100
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5

# For each message that may hold a tensor, the fields that lead there.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# An attribute that is such a list holds no tensor, and in a forest it has a field for each of a million items.
_LIST_FIELDS = (
    AttributeProto.FLOATS_FIELD_NUMBER,
    AttributeProto.INTS_FIELD_NUMBER,
    AttributeProto.STRINGS_FIELD_NUMBER,
)
# Packed floats and doubles are the same bytes as raw data.
_RAW_FIELDS = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """The file ends inside its graph, which would need it to be `needed` bytes long."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    payload: int
    end: int


def without_weights(file: mmap) -> bytes:
    return _strip(file, "model", 0, len(file), 0)


def _strip(file: mmap, message: str, start: int, end: int, depth: int) -> bytes:
    if message == "tensor":
        return _strip_tensor(file, start, end)
    children, pieces, copied = _CHILDREN[message], [], start
    for field in _fields(file, start, end, is_model=message == "model"):
        if message == "attribute" and field.number in _LIST_FIELDS:
            break
        if field.end - field.payload >= _LARGE_BYTES and field.number in children and depth < _MAX_DEPTH:
            child = _strip(file, children[field.number], field.payload, field.end, depth + 1)
            tag = _encode_varint(field.number << 3 | _LENGTH_DELIMITED)
            pieces += [file[copied : field.start], tag, _encode_varint(len(child)), child]
            copied = field.end
    return b"".join([*pieces, file[copied:end]])


def _strip_tensor(file: mmap, start: int, end: int) -> bytes:
    data_numbers, found = {TensorProto.RAW_DATA_FIELD_NUMBER}, []
    for field in _fields(file, start, end):
        if field.number == TensorProto.DATA_TYPE_FIELD_NUMBER and field.wire_type == _VARINT:
            data_type, _ = _read_varint(file, field.payload, end)
            data_numbers.update(number for type, number in _RAW_FIELDS.items() if type == data_type)
        elif field.number in data_numbers:
            found.append(field)
        if len(found) > 1 or field.number == TensorProto.EXTERNAL_DATA_FIELD_NUMBER:
            return file[start:end]
    if not found or found[0].wire_type != _LENGTH_DELIMITED:
        return file[start:end]
    (data,) = found
    reference = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", data.payload), ("length", data.end - data.payload)):
        reference.external_data.add(key=key, value=str(value))
    return file[start : data.start] + file[data.end : end] + reference.SerializeToString()


def _fields(file: mmap, position: int, end: int, *, is_model: bool = False) -> Iterator[_Field]:
    while position < end:
        start = position
        tag, payload = _read_varint(file, position, end)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            _, position = _read_varint(file, payload, end)
        elif wire_type == _LENGTH_DELIMITED:
            length, payload = _read_varint(file, payload, end)
            position = payload + length
        elif wire_type in (_FIXED32, _FIXED64):
            position = payload + (4 if wire_type == _FIXED32 else 8)
        else:
            raise WireError
        if position > end:
            raise TruncatedError(position) if is_model and number == ModelProto.GRAPH_FIELD_NUMBER else WireError
        if number == 0:
            raise WireError
        yield _Field(number, wire_type, start, payload, position)


def _read_varint(file: mmap, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end and shift < 70:
        byte = file[position]
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return value, position
    raise WireError


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
