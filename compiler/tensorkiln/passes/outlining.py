"""Turns the groups that `fuse` chose into `tk.fused` operations, each with its own copy of the views that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorkiln.diagnostics import Location
from tensorkiln.ir.attributes import Unit
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.kernels.domain import ON_DEMAND, Domain, is_on_demand
from tensorkiln.primitives import views
from tensorkiln.primitives.elementwise import POINTWISE
from tensorkiln.primitives.graph import tensor_type

_READ_MEMORY = ("tk.contract", "tk.conv")
# Their numbers stay out of the code, so that layers which differ only in their scales share a kernel.
_TAKE_PARAMETERS = ("tk.add", "tk.sub", "tk.mul", "tk.fma", "tk.less")
_MAX_RECOMPUTED = 4


@dataclass(eq=False)
class Group:
    """`preamble` makes the memory that its members are the first to write into."""

    position: tuple[int, ...]
    domain: Domain
    members: list[Operation] = field(default_factory=list)
    preamble: list[Operation] = field(default_factory=list)


Step: TypeAlias = Group | Operation


def outline(schedules: Mapping[Block, list[Step]], block: Block, needed: set[Value]) -> None:
    """Works backwards, so that a group stores just what some later step reads."""
    operations = []
    for step in reversed(schedules[block]):
        if isinstance(step, Group):
            fused = _fused(step, needed)
            operations += [fused, *step.preamble] if fused else []
            needed.update(fused.operands if fused else ())
        elif step.name != "tk.constant" or step.result in needed:
            for nested in step.blocks():
                if nested in schedules:
                    outline(schedules, nested, needed)
            needed.update(step.operands)
            operations.append(step)
    block.operations = operations[::-1]


def _fused(group: Group, needed: set[Value]) -> Operation | None:
    results = [member.result for member in group.members if member.result in needed]
    if not results:
        return None
    body = _Body()
    for member in group.members:
        for operand in member.operands:
            body.bring(operand, member.name)
        body.block.operations.append(member.clone(body.mapping))
    location = Location.fuse(member.location for member in group.members)
    body.block.operations.append(Operation("tk.yield", [body.mapping[result] for result in results], (), location))
    fused = Operation("tk.fused", body.operands, (), location, regions=[Region(body.block)])
    fused.results = results
    for result in results:
        result.producer = fused
    return fused


class _Body:
    def __init__(self) -> None:
        self.block = Block()
        self.operands: list[Value] = []
        self.mapping: dict[Value, Value] = {}

    def bring(self, value: Value, reader: str) -> None:
        """Make a value from outside the group available: as an operand, or by a copy of what computes it."""
        producer = value.producer
        if value in self.mapping:
            return
        if producer is not None and producer.name == "tk.constant":
            is_copied = reader not in (*_READ_MEMORY, *_TAKE_PARAMETERS) and tensor_type(value).count == 1
        elif producer is not None and producer.name in POINTWISE:
            is_copied = is_on_demand(producer) or (reader not in _READ_MEMORY and _widens(value))
        else:
            is_copied = producer is not None and producer.name in ON_DEMAND
        if producer is None or not is_copied:
            self.operands.append(value)
            self.mapping[value] = Value(value.type)
            self.block.arguments.append(self.mapping[value])
            return
        for operand in producer.operands:
            self.bring(operand, producer.name if producer.name in POINTWISE else reader)
        self.block.operations.append(producer.clone(self.mapping))
        if producer.name in POINTWISE:
            self.block.terminator.attributes["tk.on_demand"] = Unit()


def _widens(value: Value, steps: int = _MAX_RECOMPUTED) -> bool:
    """Whether a value is a few cheap steps from a narrower one, as when dequantised. Then it is not worth storing."""
    producer = value.producer
    if producer is None or not steps or producer.name not in ("tk.cast", "tk.sub", "tk.mul"):
        return False
    source, *others = producer.operands
    if not all(x.producer and views.expands(x.producer.name, x.producer.operands, tensor_type(x)) for x in others):
        return False
    return tensor_type(source).dtype.size < tensor_type(value).dtype.size or _widens(source, steps - 1)


def destination_of(result: Value) -> Value | None:
    """The argument whose memory a result of a fused body is written into, if it has none of its own."""
    if result.producer is None or result.producer.name not in ("tk.insert", "tk.scatter"):
        return None
    return destination_of(result.producer.operands[0]) or result.producer.operands[0]
