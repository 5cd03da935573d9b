"""Segment sizes: how an operation with several lists of operands, or of results, says where each list ends."""

from __future__ import annotations

from typing import Literal, TypeAlias

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.attributes import DenseArray, Elements, ElidedElements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.types import I32, VectorType

Role: TypeAlias = Literal["operand", "result"]

_SPELLINGS = {
    "operand": ("operandSegmentSizes", "operand_segment_sizes"),
    "result": ("resultSegmentSizes", "result_segment_sizes"),
}
SEGMENT_ATTRIBUTES = frozenset(name for names in _SPELLINGS.values() for name in names)
_MAX_SEGMENTS = 1024


def segment_sizes(operation: Operation, role: Role, required: int = 0) -> tuple[int, ...] | None:
    """The checked sizes, in either spelling. `required` is how many the operation must have, if it must have any."""
    newer, older = _SPELLINGS[role]
    names = [name for name in (newer, older) if name in operation.attributes]
    if not names and required:
        raise _fault(
            f"requires 1D vector attribute '{older}', or in the newer spelling requires dense i32 array attribute "
            f"'{newer}'",
            help=f"add `{newer} = array<i32: ...>` with {required} sizes",
        )
    found = {_checked_sizes(operation, role, name, required) for name in names}
    if len(found) > 1:
        raise _fault(f"has both '{newer}' and '{older}', and they differ", help=f"remove '{older}'")
    return found.pop() if found else None


def sizes_attribute(*sizes: int) -> dict[str, DenseArray]:
    return {_SPELLINGS["operand"][0]: DenseArray(I32, sizes)}


def operand_segments(operation: Operation) -> list[list[Value]]:
    """Of an operation that verifies."""
    newer, older = _SPELLINGS["operand"]
    name, segments, start = newer if newer in operation.attributes else older, [], 0
    for size in _read_sizes(name, operation.attributes[name]):
        segments.append(operation.operands[start : start + size])
        start += size
    return segments


def _checked_sizes(operation: Operation, role: Role, name: str, required: int) -> tuple[int, ...]:
    sizes = _read_sizes(name, operation.attributes[name])
    if any(size < 0 for size in sizes):
        raise _fault(f"'{name}' attribute cannot have negative elements, but holds {list(sizes)}")
    if required and len(sizes) != required:
        raise _fault(
            f"'{name}' attribute for specifying {role} segments must have {required} elements, but got {len(sizes)}"
        )
    count = len(operation.operands if role == "operand" else operation.results)
    if sum(sizes) != count:
        raise _fault(
            f"{role} count ({count}) does not match with the total size ({sum(sizes)}) specified in attribute '{name}'"
        )
    return sizes


def _read_sizes(name: str, attribute: object) -> tuple[int, ...]:
    found = "something else"
    match attribute:
        case DenseArray(dtype, values):
            if dtype is I32:
                return tuple(map(int, values))
            found = f"an array of {dtype}"
        case ElidedElements():
            found = "an elided constant"
        case Elements(VectorType(dtype, (length,))) if dtype is I32 and length <= _MAX_SEGMENTS:
            return tuple(attribute.read().tolist())
        case Elements(type):
            found = format_type(type)
    raise _fault(
        f"requires 1D vector of i32 attribute '{name}', but found {found}",
        help="write the sizes as `array<i32: ...>` or `dense<[...]> : vector<Nxi32>`",
    )


def _fault(message: str, help: str | None = None) -> InvalidError:
    return InvalidError("segment-sizes", message, help=help)
