"""Types, constants and names as LLVM writes them."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache, lru_cache

from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.types import BF16, F16, F32, F64, DType, Kind, MemRefType, Type, VectorType, element_of

_FLOATS = {F16: "half", BF16: "bfloat", F32: "float", F64: "double"}


@cache
def type_text(type: Type) -> str:
    match type:
        case MemRefType():
            return "ptr"
        case VectorType(dtype, (lanes,)):
            return f"<{lanes} x {type_text(dtype)}>"
        case DType() if type in _FLOATS:
            return _FLOATS[type]
        case DType(kind=Kind.SIGNLESS | Kind.BOOL):
            return f"i{type.bits}"
    raise UnsupportedError("unsupported-type", f"there is no machine code for values of type '{format_type(type)}'")


def aggregate_text(types: Iterable[Type]) -> str:
    """What a function with these results returns."""
    texts = [type_text(type) for type in types]
    return "void" if not texts else texts[0] if len(texts) == 1 else f"{{{', '.join(texts)}}}"


def overload_suffix(type: Type) -> str:
    """How an intrinsic's name gives a type."""
    dtype = element_of(type)
    scalar = dtype.name if dtype.is_float else type_text(dtype)
    return f"v{type.shape[0]}{scalar}" if isinstance(type, VectorType) else scalar


def number_text(number: float, dtype: DType) -> str:
    """A float of any width is written as the bits of the equal double."""
    if not dtype.is_float:
        return str(int(number))
    return "0x" + struct.pack(">d", float(dtype.numpy.type(number))).hex().upper()


def bytes_text(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in data)


@lru_cache
def global_name(name: str) -> str:
    return f'@"{bytes_text(name.encode(errors="replace"))}"'
