"""Branches, loops and tiles over tensors, at the loop level.

What leaves a region is copied to slots of its own, so that the region's other memory can be reused. It is handed over
as its address, followed by whichever of its sizes the receiver knows only by name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tensorkiln.diagnostics.placing import placing
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.ir.types import BOOL, INDEX, UINT8
from tensorkiln.kernels.calls import SCRATCH_SLOT, Caller
from tensorkiln.kernels.kernel import Work
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer, Position, memory_type
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.graph import tensor_type


def _shapes(values: Sequence[Value]) -> list[list[Dim]]:
    return [list(tensor_type(value).shape) for value in values]


def _keep(caller: Caller, slot: Position, value: Value) -> Buffer:
    return caller.copy(caller.ask("tk_reserve", slot, tensor_type(value).bytes), value)


def _hand_over(
    caller: Caller,
    memory: Sequence[Buffer],
    shapes: Sequence[Sequence[Dim]],
    receivers: Sequence[Value],
    names: Sequence[Dim],
) -> list[Value]:
    pairs = (zip(wanted, shape, strict=True) for wanted, shape in zip(_shapes(receivers), shapes, strict=True))
    sizes = {name: size for pair in pairs for name, size in pair}
    return [*(buffer.value for buffer in memory), *(caller.build.index(sizes[name]).value for name in names)]


def _receive(caller: Caller, passed: Sequence[Value], receivers: Sequence[Value], names: Sequence[Dim]) -> list[Buffer]:
    memory = [Buffer(caller.build, value, UINT8) for value in passed[: len(receivers)]]
    for receiver, buffer in zip(receivers, memory, strict=True):
        caller.hold(receiver, buffer)
    for name, size in zip(names, passed[len(receivers) :], strict=True):
        caller.build.bind(str(name), Register(caller.build, size, INDEX))
    return memory


def _write_if(caller: Caller, operation: Operation) -> None:
    build, names = caller.build, operation.attributes["binds"]
    condition, blocks = build.condition(operation.attributes["condition"]), []
    for side in operation.blocks():
        with build.block() as block:
            results = caller.write_block(side)
            memory = [
                _keep(caller, slot, x) for (_, slot), x in zip(operation.attributes["tk.storage"], results, strict=True)
            ]
            passed = _hand_over(caller, memory, _shapes(results), operation.results, names)
            build.emit("scf.yield", passed)
        blocks.append(block)
    _receive(
        caller, build.emit("scf.if", [condition.value], [x.type for x in passed], blocks), operation.results, names
    )


def _write_loop(caller: Caller, operation: Operation) -> None:
    build, attributes, carried = caller.build, operation.attributes, operation.body.arguments
    slots, names = [slot for _, slot in attributes["tk.storage"]], attributes["carried_sizes"]
    trips = build.index(attributes["trips"])
    initial = [_keep(caller, slot, value) for slot, value in zip(slots, operation.operands, strict=True)]
    start = [build.index(0).value, *_hand_over(caller, initial, _shapes(operation.operands), carried, names)]
    types = [value.type for value in start]
    with build.block(types) as test:
        trip, go_on = Register(build, test.arguments[0], INDEX), Buffer(build, test.arguments[1], BOOL)
        build.emit("scf.condition", [((trip < trips) & go_on[0]).value, *test.arguments])
    with build.block(types) as body:
        trip = Register(build, body.arguments[0], INDEX)
        build.bind(str(attributes["trip"]), trip)
        memory = _receive(caller, body.arguments[1:], carried, names)
        results = caller.write_block(operation.body)
        shapes = _shapes(results)
        for position, (argument, result) in enumerate(zip(carried, results, strict=True)):
            if caller.buffers[result] is not caller.buffers[argument] and position not in attributes["appended"]:
                memory[position] = _keep(caller, (trip + 1 & 1) + slots[position], result)
        # Growing may move a tensor, so it comes after every copy.
        for position in attributes["appended"]:
            held, part = tensor_type(carried[position]), results[position]
            memory[position] = caller.ask("tk_extend", slots[position], held.bytes + tensor_type(part).bytes)
            caller.copy(memory[position].offset(held.bytes), part)
            shapes[position][0] += held.shape[0]
        build.emit("scf.yield", [(trip + 1).value, *_hand_over(caller, memory, shapes, carried, names)])
    _receive(caller, build.emit("scf.while", start, types, [test, body])[1:], operation.results, attributes["binds"])


def _write_tiles(caller: Caller, operation: Operation) -> None:
    """One kernel, each of whose tasks calls the kernels of the region in turn."""
    attributes, outer = operation.attributes, list(dict.fromkeys(operation.reads()))
    body = Block(
        [
            *(Value(INDEX) for _ in range(3)),
            Value(memory_type(UINT8)),
            *(Value(caller.buffers[x].value.type) for x in outer),
        ]
    )
    build = Builder(body, operation.location)
    begin, end, worker = (Register(build, argument, INDEX) for argument in body.arguments[:3])
    scratch, *memory = body.arguments[3:]
    inner = Caller(
        build, caller.library, {}, scratch=Buffer(build, scratch, UINT8).offset(worker * attributes["tk.scratch_bytes"])
    )
    inner.buffers = {
        x: Buffer(build, argument, tensor_type(x).dtype) for x, argument in zip(outer, memory, strict=True)
    }
    with build.each(end, start=begin) as task, placing(build):
        build.bind(str(attributes["task"]), task)
        inner.write_block(operation.body)
    work = Work(attributes["tasks"], inner.cycles)
    entry = caller.library.add("tiles", body, operation, tuple(map(dims.symbol, build.captured)), work)
    room = caller.ask(
        "tk_reserve", SCRATCH_SLOT, caller.build.call_for(INDEX, "tk_thread_count") * attributes["tk.scratch_bytes"]
    )
    caller.call(entry, [room, *(caller.buffers[x] for x in outer)], operation)
    caller.buffers[operation.result] = caller.buffers[operation.operands[0]]


FLOW: Mapping[str, Callable[[Caller, Operation], None]] = {
    "tk.if": _write_if,
    "tk.loop": _write_loop,
    "tk.tiles": _write_tiles,
}
