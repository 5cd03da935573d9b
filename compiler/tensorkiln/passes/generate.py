"""Tensors become memory and loops: a function for each kernel, and `tk_main`, which calls them in order."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import SymbolRef
from tensorkiln.ir.dims import Dim, Expr
from tensorkiln.ir.operations import Block, Operation, Region, Value, entry_function, make_function, make_module
from tensorkiln.ir.types import BOOL, F64, INDEX, UINT8, FunctionType
from tensorkiln.kernels.library import Library
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer, Position, memory_type
from tensorkiln.loops.registers import Register
from tensorkiln.passes.context import Context
from tensorkiln.passes.plan import ARENA_SLOT, size_in_bytes
from tensorkiln.primitives.graph import tensor_type

MAIN = "tk_main"


def generate(module: Operation, context: Context) -> Operation:
    source, library = entry_function(module), Library(context.target)
    body = Block()
    _Main(Builder(body, source.location), library, source).write()
    functions = [*library.functions, make_function(MAIN, body, source.location)]
    attributes = {**module.attributes, "tk.entry": MAIN}
    return make_module([*declare_callees(functions), *functions], module.location, attributes)


def declare_callees(functions: Sequence[Operation]) -> list[Operation]:
    """Declarations for the functions of the C runtime that are called."""
    defined = {function.attributes["sym_name"] for function in functions}
    declarations = {}
    for call in (operation for function in functions for operation in function.walk() if operation.name == "func.call"):
        name = call.attributes["callee"].name
        if name not in defined and name not in declarations:
            type = FunctionType(tuple(x.type for x in call.operands), tuple(x.type for x in call.results))
            attributes = {"sym_name": name, "function_type": type, "sym_visibility": "private"}
            declarations[name] = Operation("func.func", (), (), call.location, attributes, [Region()])
    return list(declarations.values())


class _Main:
    def __init__(self, build: Builder, library: Library, source: Operation) -> None:
        self.build = build
        self.library = library
        self.source = source
        self.buffers: dict[Value, Buffer] = {}
        self.delivered: set[int] = set()
        self.arena = self._bytes("tk_reserve", ARENA_SLOT, source.attributes["tk.arena_bytes"])

    def write(self) -> None:
        build, body = self.build, self.source.body
        bound: set[str] = set()
        for position, argument in enumerate(body.arguments):
            self._hold(argument, self._bytes("tk_input", position))
            for axis, size in enumerate(tensor_type(argument).shape):
                if (name := dims.symbol_name(size)) is not None and name not in bound:
                    bound.add(name)
                    build.bind(name, build.call_for(INDEX, "tk_input_size", position, axis))
        for position, output in enumerate(self._write_block(body)):
            if position not in self.delivered:
                self._copy(self._output(position), output)
        build.emit("func.return", [])
        assert not build.captured, f"nothing binds {build.captured}"

    def _bytes(self, function: str, *arguments: Position) -> Buffer:
        return Buffer(self.build, self.build.call(function, arguments, [memory_type(UINT8)])[0], UINT8)

    def _hold(self, value: Value, memory: Buffer, offset: int = 0) -> None:
        self.buffers[value] = memory.offset(offset, tensor_type(value).dtype)

    def _write_block(self, block: Block) -> list[Value]:
        build = self.build
        for operation in block.operations[:-1]:
            build.location, attributes = operation.location, operation.attributes
            match operation.name:
                case "tk.constant":
                    dtype = tensor_type(operation.result).dtype
                    (memory,) = build.emit("tk.weights", [], [memory_type(dtype)], value=attributes["value"])
                    self.buffers[operation.result] = Buffer(build, memory, dtype)
                case "tk.reshape":
                    self.buffers[operation.result] = self.buffers[operation.operands[0]]
                case "tk.require":
                    build.require(attributes["condition"], *attributes["message"])
                case "tk.define":
                    build.bind(str(attributes["binds"][0]), build.index(attributes["value"]))
                case "tk.bind":
                    for position, name in enumerate(attributes["binds"]):
                        build.bind(str(name), self.buffers[operation.operands[0]][position])
                case "tk.if":
                    self._write_if(operation)
                case "tk.loop":
                    self._write_loop(operation)
                case _:
                    self._allocate(operation)
                    if operation.name != "tk.empty":
                        self._call(operation)
        return block.terminator.operands

    def _allocate(self, operation: Operation) -> None:
        for result, (kind, number) in zip(operation.results, operation.attributes["tk.storage"], strict=True):
            if kind == "arena":
                self._hold(result, self.arena, number)
            elif kind == "operand":
                self.buffers[result] = self.buffers[operation.operands[number]]
            elif kind == "output":
                self.delivered.add(number)
                self._hold(result, self._output(number))
            else:
                self._hold(result, self._bytes("tk_reserve", number, self._checked_size(result)))

    def _checked_size(self, value: Value) -> Dim:
        """Sizes from data may multiply past 64 bits, so the check multiplies them as floats."""
        build, shape = self.build, tensor_type(value).shape
        if not tensor_type(value).is_static:
            estimate = build.constant(1.0, F64)
            for size in shape:
                estimate = estimate * build.register(size, F64)
            listed = [part for size in shape for part in (", ", size)][1:]
            build.require(abs(estimate) <= float(dims.MAX_SIZE), "no memory can hold the shape [", *listed, "]")
        return size_in_bytes(value)

    def _output(self, position: int) -> Buffer:
        value = self.source.body.terminator.operands[position]
        size = self._checked_size(value)
        for axis, extent in enumerate(tensor_type(value).shape):
            self.build.call("tk_output_size", [position, axis, extent])
        return self._bytes("tk_output", position, size)

    def _copy(self, destination: Buffer, value: Value) -> Buffer:
        size = self.build.index(size_in_bytes(value)).value
        self.build.emit("tk.memcpy", [destination.value, self.buffers[value].value, size])
        return destination

    def _call(self, operation: Operation) -> None:
        build, entry = self.build, self.library.entry_for(operation)
        memory = [self.buffers[value] for value in (*operation.operands, *operation.results)]
        if entry.work is None:
            build.call(entry.name, [*memory, *entry.sizes])
            return
        tasks, cost, *sizes = (build.index(size).value for size in (entry.work.tasks, entry.work.cost, *entry.sizes))
        build.emit(
            "tk.launch", [tasks, cost, *(buffer.value for buffer in memory), *sizes], callee=SymbolRef(entry.name)
        )

    def _pass_on(
        self,
        memory: Sequence[Buffer],
        shapes: Sequence[Sequence[Dim]],
        receivers: Sequence[Value],
        binds: Sequence[Dim],
    ) -> list[Value]:
        """What a region hands over: each tensor's memory, then the sizes that the receivers know only by name."""
        pairs = (zip(tensor_type(x).shape, shape, strict=True) for x, shape in zip(receivers, shapes, strict=True))
        sizes = {name: size for pair in pairs for name, size in pair if isinstance(name, Expr)}
        return [
            *(buffer.value for buffer in memory),
            *(self.build.index(sizes[name]).value for name in binds if isinstance(name, Expr)),
        ]

    def _receive(self, passed: Sequence[Value], receivers: Sequence[Value], binds: Sequence[Dim]) -> list[Buffer]:
        memory = [Buffer(self.build, value, UINT8) for value in passed[: len(receivers)]]
        for receiver, buffer in zip(receivers, memory, strict=True):
            self._hold(receiver, buffer)
        for name, size in zip(binds, passed[len(receivers) :], strict=True):
            self.build.bind(str(name), Register(self.build, size, INDEX))
        return memory

    def _keep(self, slot: Position, value: Value) -> Buffer:
        return self._copy(self._bytes("tk_reserve", slot, size_in_bytes(value)), value)

    def _write_if(self, operation: Operation) -> None:
        build, binds = self.build, operation.attributes["binds"]
        slots = [slot for _, slot in operation.attributes["tk.storage"]]
        condition, blocks = build.condition(operation.attributes["condition"]), []
        for side in operation.blocks():
            with build.block() as block:
                results = self._write_block(side)
                passed = self._pass_on(
                    list(map(self._keep, slots, results)), _shapes(results), operation.results, binds
                )
                build.emit("scf.yield", passed)
            blocks.append(block)
        self._receive(
            build.emit("scf.if", [condition.value], [x.type for x in passed], blocks), operation.results, binds
        )

    def _write_loop(self, operation: Operation) -> None:
        build, attributes, carried = self.build, operation.attributes, operation.body.arguments
        slots, names = [slot for _, slot in attributes["tk.storage"]], attributes["carried_sizes"]
        trips, initial = build.index(attributes["trips"]), list(map(self._keep, slots, operation.operands))
        start = [build.index(0).value, *self._pass_on(initial, _shapes(operation.operands), carried, names)]
        types = [value.type for value in start]
        with build.block(types) as test:
            trip, go_on = Register(build, test.arguments[0], INDEX), Buffer(build, test.arguments[1], BOOL)
            build.emit("scf.condition", [((trip < trips) & go_on[0]).value, *test.arguments])
        with build.block(types) as body:
            trip = Register(build, body.arguments[0], INDEX)
            build.bind(str(attributes["trip"]), trip)
            memory = self._receive(body.arguments[1:], carried, names)
            results = self._write_block(operation.body)
            shapes = _shapes(results)
            for position, (argument, result) in enumerate(zip(carried, results, strict=True)):
                if result is not argument and position not in attributes["appended"]:
                    memory[position] = self._keep((trip + 1 & 1) + slots[position], result)
            for position in attributes["appended"]:
                held, part = size_in_bytes(carried[position]), results[position]
                memory[position] = self._bytes("tk_extend", slots[position], held + size_in_bytes(part))
                self._copy(memory[position].offset(held), part)
                shapes[position][0] += tensor_type(carried[position]).shape[0]
            build.emit("scf.yield", [(trip + 1).value, *self._pass_on(memory, shapes, carried, names)])
        self._receive(build.emit("scf.while", start, types, [test, body])[1:], operation.results, attributes["binds"])


def _shapes(values: Sequence[Value]) -> list[list[Dim]]:
    return [list(tensor_type(value).shape) for value in values]
