"""A stable merge sort in generated code. It reads memory in order, and no branch depends on the data."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import INDEX
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register


def sorted_positions(room: Buffer, length: Dim, is_less: Callable[[Register, Register], Register]) -> Buffer:
    """`range(length)` in order, in one half of `room`, which holds twice as many."""
    build = room.build
    with build.each(length) as at:
        room[at] = at
    run, half = build.variable(1), build.variable(0)
    with build.repeat_while(lambda: run.value < length):
        source, target = room.offset(half.value), room.offset(build.index(length) - half.value)
        start = build.variable(0)
        with build.repeat_while(lambda: start.value < length):
            middle, end = ((start.value + run.value * runs).minimum(length) for runs in (1, 2))
            left, right = build.variable(start.value), build.variable(middle)
            with build.each(end, start=start.value) as at:
                one, other = (source[head.value.minimum(end - 1)] for head in (left, right))
                takes_right = left.value.equal(middle) | ((right.value < end) & is_less(other, one))
                target[at] = takes_right.select(other, one)
                left.value += (~takes_right).convert(INDEX)
                right.value += takes_right.convert(INDEX)
            start.value = end
        run.value, half.value = 2 * run.value, build.index(length) - half.value
    return room.offset(half.value)
