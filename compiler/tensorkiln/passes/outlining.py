"""Turns the groups that `fuse` chose into `tk.fused` operations, each with its own copy of the views that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorkiln.diagnostics import Location
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.kernels.domain import ON_DEMAND, Domain
from tensorkiln.primitives.elementwise import POINTWISE
from tensorkiln.primitives.graph import tensor_type


@dataclass(eq=False)
class Group:
    """`preamble` makes the memory that its members are the first to write into."""

    position: int
    domain: Domain
    members: list[Operation] = field(default_factory=list)
    preamble: list[Operation] = field(default_factory=list)


Step: TypeAlias = Group | Operation


def outline(schedules: Mapping[Block, list[Step]]) -> None:
    steps = [step for schedule in schedules.values() for step in schedule]
    copies = {step: _copy_body(step) for step in steps if isinstance(step, Group)}
    needed = {operand for step in steps if isinstance(step, Operation) for operand in step.operands}
    needed.update(operand for operands, _, _ in copies.values() for operand in operands)
    for block, schedule in schedules.items():
        block.operations = []
        for step in schedule:
            if isinstance(step, Group):
                block.operations += [*step.preamble, _fused(step, *copies[step], needed)]
            elif step.name != "tk.constant" or step.result in needed:
                block.operations.append(step)


def _copy_body(group: Group) -> tuple[list[Value], Block, dict[Value, Value]]:
    operands: list[Value] = []
    body = Block()
    mapping: dict[Value, Value] = {}

    def bring(value: Value, *, as_number: bool) -> None:
        producer = value.producer
        if value in mapping:
            return
        is_constant = producer is not None and producer.name == "tk.constant"
        if (
            producer is None
            or producer.name not in ON_DEMAND
            or (is_constant and not (as_number and tensor_type(value).count == 1))
        ):
            operands.append(value)
            mapping[value] = Value(value.type)
            body.arguments.append(mapping[value])
            return
        for operand in producer.operands:
            bring(operand, as_number=as_number)
        body.operations.append(producer.clone(mapping))

    for member in group.members:
        for operand in member.operands:
            bring(operand, as_number=member.name in POINTWISE or member.name in ("tk.insert", "tk.scatter"))
        body.operations.append(member.clone(mapping))
    return operands, body, mapping


def _fused(
    group: Group, operands: list[Value], body: Block, mapping: dict[Value, Value], needed: set[Value]
) -> Operation:
    results = [member.result for member in group.members if member.result in needed]
    location = Location.fuse(member.location for member in group.members)
    body.operations.append(Operation("tk.yield", [mapping[result] for result in results], (), location))
    fused = Operation("tk.fused", operands, (), location, regions=[Region(body)])
    fused.results = results
    for result in results:
        result.producer = fused
    return fused


def destination_of(result: Value) -> Value | None:
    """The argument whose memory a result of a fused body is written into, if it has none of its own."""
    if result.producer is None or result.producer.name not in ("tk.insert", "tk.scatter"):
        return None
    return destination_of(result.producer.operands[0]) or result.producer.operands[0]
