"""Damage to an ONNX file: to its bytes, or to one field of its message."""

import math

from google.protobuf.message import DecodeError
from onnx import ModelProto
from tests.fuzzing.mlir_mutations import NUMBERS

_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e30, math.inf, math.nan)
_IGNORED = ("doc_string", "producer_name", "producer_version")


def mutate_onnx(data, random, donor):
    """`donor` is another file, from which names are borrowed."""
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        return _damage(data, random)
    places = list(_places(model))
    if not places or random.random() < 0.1:
        return _damage(data, random)
    # By name first, so that the many sizes and names do not crowd out the one attribute.
    name = random.choice(sorted({field.full_name for _, field in places}))
    message, field = random.choice([place for place in places if place[1].full_name == name])
    known = [*places, *_places(ModelProto.FromString(donor))]
    _change(message, field, random, [getattr(owner, field.name) for owner, other in known if other is field])
    return model.SerializeToString()


def _places(message):
    for field, value in message.ListFields():
        if field.name not in _IGNORED:
            yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _places(child)


def _damage(data, random):
    at = random.randint(0, len(data))
    noise = random.randbytes(random.randint(0, 2))
    return data[:at] + (b"" if random.random() < 0.2 else noise + data[at + random.randint(0, 2) :])


def _change(message, field, random, alternatives):
    value = getattr(message, field.name)
    if not field.is_repeated:
        if field.message_type or random.random() < 0.1:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, _other_scalar(value, field, random, alternatives))
        return
    position, choice = random.randrange(len(value)), random.random()
    others = [item for alternative in alternatives for item in alternative]
    if choice < 0.3:
        del value[position]
    elif choice < 0.5 or field.message_type:
        value.insert(position, random.choice(others))
    else:
        value[position] = _other_scalar(value[position], field, random, others)


def _other_scalar(value, field, random, alternatives):
    if field.enum_type:
        return random.choice(list(field.enum_type.values_by_number))
    if field.name == "raw_data":
        return _damage(value, random) if random.random() < 0.3 else bytes(map(_flipper(random), value))
    if isinstance(value, str | bytes):
        return random.choice([*alternatives, value[:0], value * 2])
    if isinstance(value, float):
        return random.choice(_FLOATS)
    number = random.choice([*NUMBERS, value - 1, value + 1, *range(0, 26, 1 if "type" in field.name else 5)])
    if field.type == field.TYPE_UINT64:
        return number % 2**64
    limit = 2**31 if field.type == field.TYPE_INT32 else 2**63
    return min(max(number, -limit), limit - 1)


def _flipper(random):
    return lambda byte: random.choice([0, 1, 0x7F, 0x80, 0xFF]) if random.random() < 0.2 else byte
