"""Gives every tensor its memory, by liveness.

Tensors of known size share one arena, at fixed offsets. The others take turns in slots that the context keeps and
grows, so a model allocates nothing once it has seen its largest input. An output is computed where it is delivered.
The plan is written on each operation as `tk.storage`: a kind and a number for each result.
"""

from __future__ import annotations

import bisect
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value, entry_function
from tensorkiln.kernels.calls import FIRST_FREE_SLOT
from tensorkiln.passes.context import Context
from tensorkiln.passes.outlining import destination_of
from tensorkiln.passes.overwriting import overwritable
from tensorkiln.primitives import symbols
from tensorkiln.primitives.graph import tensor_type

_ALIGNMENT = 64
_ALLOCATING = ("tk.fused", "tk.kernel", "tk.empty")

Storage = tuple[str, Any]


def plan_memory(module: Operation, context: Context) -> Operation:
    function = entry_function(module)
    planner = _Planner()
    planner.find_owners(function.body)
    planner.claim_outputs(function.body)
    planner.plan(function.body)
    function.attributes["tk.arena_bytes"] = planner.arena.size
    if "tk.signature" in module.attributes:
        memory = {"arena_bytes": planner.arena.size, "has_dynamic_buffers": planner.slot_count > FIRST_FREE_SLOT}
        module.attributes["tk.signature"] = json.dumps(
            json.loads(module.attributes["tk.signature"]) | {"memory": memory}
        )
    return module


@dataclass
class _Gap:
    start: int
    end: int


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[_Gap] = []

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap.end - gap.start >= size]
        if not fitting:
            if not self._gaps or self._gaps[-1].end < self.size:
                self._gaps.append(_Gap(self.size, self.size))
            fitting = [self._gaps[-1]]
            self.size = fitting[0].end = fitting[0].start + size
        gap = min(fitting, key=lambda gap: gap.end - gap.start)
        gap.start += size
        if gap.start == gap.end:
            self._gaps.remove(gap)
        return gap.start - size

    def release(self, start: int, size: int) -> None:
        at = bisect.bisect(self._gaps, start, key=lambda gap: gap.start)
        self._gaps.insert(at, _Gap(start, start + size))
        for left in (at, at - 1):
            if 0 <= left < len(self._gaps) - 1 and self._gaps[left].end == self._gaps[left + 1].start:
                self._gaps[left].end = self._gaps.pop(left + 1).end


class _Planner:
    def __init__(self) -> None:
        self.arena = _Arena()
        self._owners: dict[Value, Value] = {}
        self._storage: dict[Value, Storage] = {}
        self.slot_count = FIRST_FREE_SLOT
        self._free_slots: list[tuple[int, Dim]] = []

    def _owner(self, value: Value) -> Value:
        return self._owners.get(value, value)

    def find_owners(self, block: Block) -> None:
        for operation in block.operations:
            if operation.name == "tk.reshape":
                self._owners[operation.result] = self._owner(operation.operands[0])
            elif operation.name == "tk.fused":
                for result, inner in zip(operation.results, operation.body.terminator.operands, strict=True):
                    if (destination := destination_of(inner)) is not None:
                        position = operation.body.arguments.index(destination)
                        self._owners[result] = self._owner(operation.operands[position])
                        self._storage[result] = ("operand", position)
            elif operation.name != "tk.kernel":
                if operation.name == "tk.tiles":
                    self._owners[operation.result] = self._owner(operation.operands[0])
                for nested in operation.blocks():
                    self.find_owners(nested)

    def claim_outputs(self, body: Block) -> None:
        given = symbols.in_types(body.arguments)
        for position, output in enumerate(body.terminator.operands):
            owner = self._owner(output)
            is_computed = owner.producer is not None and owner.producer.name in _ALLOCATING
            # The check that a reshape keeps the count may come after the kernel has written.
            fits = tensor_type(output).count == tensor_type(owner).count
            if is_computed and fits and symbols.in_types([output]) <= given | symbols.in_types([owner]):
                self._storage.setdefault(owner, ("output", position))

    def plan(self, block: Block) -> None:
        last_use = {self._owner(value): operation for operation in block.operations for value in operation.reads()}
        dying: dict[Operation, list[Value]] = defaultdict(list)
        for operation in block.operations:
            if operation.name in _ALLOCATING:
                for result in operation.results:
                    if result not in self._storage:
                        taken_over = self._take_over(operation, result, dying[operation])
                        self._storage[result] = taken_over or self._take(tensor_type(result).bytes)
                        dying[last_use.get(result, operation)].append(result)
                operation.attributes["tk.storage"] = tuple(self._storage[result] for result in operation.results)
            elif operation.name in ("tk.if", "tk.loop"):
                # A loop writes the next trip's values beside this trip's, so each has two slots.
                operation.attributes["tk.storage"] = tuple(("slot", self._new_slots(2)) for _ in operation.results)
                for nested in operation.blocks():
                    self.plan(nested)
            elif operation.name == "tk.tiles":
                self._plan_scratch(operation)
            for value in dying.pop(operation, ()):
                self._release(self._storage[value], tensor_type(value).bytes)

    def _take_over(self, operation: Operation, result: Value, dying: list[Value]) -> Storage | None:
        """The memory of an operand that is not needed again, if the result can be written over it."""
        type, owners = tensor_type(result), [self._owner(operand) for operand in operation.operands]
        alike = [
            operand
            for operand, owner in zip(operation.operands, owners, strict=True)
            if owner in dying and owners.count(owner) == 1
            if tensor_type(operand).count == tensor_type(owner).count == type.count
            if tensor_type(owner).dtype.size == type.dtype.size
        ]
        safe = overwritable(operation) if alike and operation.name == "tk.fused" else []
        for operand in (operand for operand in alike if operand in safe):
            dying.remove(self._owner(operand))
            return self._storage[self._owner(operand)]
        return None

    def _plan_scratch(self, tiles: Operation) -> None:
        """What a tile computes on the way lies in its thread's scratch memory, one tensor after another."""
        offset: Dim = 0
        for operation in (operation for operation in tiles.body.operations if operation.name in _ALLOCATING):
            for result in (result for result in operation.results if result not in self._storage):
                self._storage[result] = ("scratch", offset)
                offset += dims.ceildiv(tensor_type(result).bytes, _ALIGNMENT) * _ALIGNMENT
            operation.attributes["tk.storage"] = tuple(self._storage[result] for result in operation.results)
        tiles.attributes["tk.scratch_bytes"] = offset

    def _new_slots(self, count: int) -> int:
        self.slot_count += count
        return self.slot_count - count

    def _take(self, size: Dim) -> Storage:
        if isinstance(size, int):
            return "arena", self.arena.take(_aligned(size))
        if not self._free_slots:
            return "slot", self._new_slots(1)
        # The slot freed last is the likeliest to be in cache, and one of the same size wastes nothing.
        same = [at for at, (_, held) in enumerate(self._free_slots) if held == size]
        return "slot", self._free_slots.pop(same[-1] if same else -1)[0]

    def _release(self, storage: Storage, size: Dim) -> None:
        if isinstance(size, int):
            self.arena.release(storage[1], _aligned(size))
        else:
            self._free_slots.append((storage[1], size))


def _aligned(size: int) -> int:
    return max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT
