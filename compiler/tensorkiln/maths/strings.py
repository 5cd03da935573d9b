"""Functions of single strings, applied to each element. The work is done by the runtime's `strings.c`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import BOOL, F64, INT64, STRING, UINT32, UINT64, DType, Kind
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import Tensor, broadcast_together, constant, kernel

# Unicode keeps every script that has case in its first two planes.
CASED_CHARACTERS = 0x20000


def _for_each(function: Callable[..., Register], dtype: DType, *operands: Tensor) -> Tensor:
    """The tensor of `function(build, *elements)`, over operands that broadcast."""
    spread = broadcast_together(*operands)

    def body(build: Builder, *buffers: Buffer) -> None:
        with build.each(spread[0].count) as at:
            buffers[-1][at] = function(build, *(buffer[at] for buffer in buffers[:-1]))

    return kernel(body, spread, [(dtype, spread[0].shape)])[0]


def compare_strings(left: Register, right: Register) -> Register:
    """Negative, zero or positive, in the order of their bytes."""
    return left.build.call_for(INT64, "tk_string_compare", left, right)


def equal_strings(left: Tensor, right: Tensor) -> Tensor:
    return _for_each(lambda _, one, other: compare_strings(one, other).equal(0), BOOL, left, right)


def join_strings(left: Tensor, right: Tensor) -> Tensor:
    return _for_each(lambda build, *parts: build.call_for(STRING, "tk_string_join", *parts), STRING, left, right)


def format_numbers(x: Tensor) -> Tensor:
    """As ONNX Runtime writes them: integers in full, and floats to 8 significant digits or as NaN, INF or -INF."""
    if x.dtype.is_float:
        return _for_each(lambda build, real: build.call_for(STRING, "tk_format_real", real), STRING, x.cast(F64))
    is_signed = int(x.dtype is not UINT64)
    return _for_each(
        lambda build, integer: build.call_for(STRING, "tk_format_integer", integer, is_signed), STRING, x.cast(INT64)
    )


def parse_numbers(x: Tensor, dtype: DType) -> Tensor:
    """Numbers in the widest type of the kind of `dtype`, for the caller to narrow. Any other text fails the run."""
    wide = {Kind.SIGNED: INT64, Kind.UNSIGNED: UINT64}.get(dtype.kind, F64)
    function, what = ("tk_parse_real", "a number") if wide is F64 else ("tk_parse_integer", "a 64-bit integer")

    def body(build: Builder, strings: Buffer, numbers: Buffer) -> None:
        with build.each(x.count) as at:
            is_number = build.call_for(INT64, function, strings[at], numbers.offset(at))
            build.require(is_number, "the string at position ", at, f" is not {what}")

    return kernel(body, [x], [(wide, x.shape)])[0]


@cache
def case_table(change: Callable[[str], str]) -> dict[int, int]:
    """The changes of one character for one character that `str.lower` or `str.upper` makes."""
    changed = ((code, change(chr(code))) for code in range(CASED_CHARACTERS))
    return {code: ord(text) for code, text in changed if len(text) == 1 and ord(text) != code}


@cache
def _encoded_case_table(change: Callable[[str], str]) -> Array:
    return np.array([[int.from_bytes(chr(code).encode()) for code in pair] for pair in case_table(change).items()])


def change_case(x: Tensor, change: Callable[[str], str]) -> Tensor:
    table = constant(_encoded_case_table(change), UINT32)

    def body(build: Builder, strings: Buffer, pairs: Buffer, changed: Buffer) -> None:
        with build.each(x.count) as at:
            changed[at] = build.call_for(STRING, "tk_string_translate", strings[at], pairs, table.shape[0])

    return kernel(body, [x, table], [(STRING, x.shape)])[0]
