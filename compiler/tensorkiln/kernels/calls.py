"""Writes the code that goes between kernels: finding each tensor's memory, checking sizes, and making the calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import SymbolRef, Unit
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.ir.types import F64, UINT8
from tensorkiln.kernels.library import Entry, Library
from tensorkiln.kernels.profiling import Profiler
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer, Position, memory_type
from tensorkiln.primitives.graph import tensor_type

ARENA_SLOT, SCRATCH_SLOT, FIRST_FREE_SLOT = range(3)


class Caller:
    """`flow` writes the operations that have regions. With `scratch`, this is one thread working on one tile."""

    def __init__(
        self,
        build: Builder,
        library: Library,
        flow: Mapping[str, Callable[[Caller, Operation], None]],
        profiler: Profiler | None = None,
        scratch: Buffer | None = None,
    ) -> None:
        self.build = build
        self.library = library
        self.buffers: dict[Value, Buffer] = {}
        self.cycles: Dim = 0
        self._flow = flow
        self._profiler = profiler
        self._regions = {} if scratch is None else {"scratch": scratch}
        self._undelivered: dict[int, Value] = {}

    def prepare(self, arena_bytes: int, outputs: Sequence[Value]) -> None:
        self._regions["arena"] = self.ask("tk_reserve", ARENA_SLOT, arena_bytes)
        self._undelivered = dict(enumerate(outputs))

    def deliver(self) -> None:
        """Copy the outputs that could not be computed in place."""
        for position, output in list(self._undelivered.items()):
            self.copy(self._output(position), output)

    def ask(self, function: str, *arguments: Position) -> Buffer:
        """Memory from the runtime."""
        return Buffer(self.build, self.build.call(function, arguments, [memory_type(UINT8)])[0], UINT8)

    def hold(self, value: Value, memory: Buffer, offset: Position = 0) -> None:
        self.buffers[value] = memory.offset(offset, tensor_type(value).dtype)

    def copy(self, destination: Buffer, value: Value) -> Buffer:
        size = self.build.index(tensor_type(value).bytes).value
        self.build.emit("tk.memcpy", [destination.value, self.buffers[value].value, size])
        return destination

    def write_block(self, block: Block) -> list[Value]:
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
                case "tk.output_rank":
                    build.call("tk_output_rank", [attributes["output"], attributes["rank"]])
                case "tk.define":
                    build.bind(str(attributes["binds"][0]), build.index(attributes["value"]))
                case "tk.bind":
                    for position, name in enumerate(attributes["binds"]):
                        build.bind(str(name), self.buffers[operation.operands[0]][position])
                case "tk.empty":
                    self._allocate(operation)
                case "tk.fused" | "tk.kernel":
                    self._allocate(operation)
                    memory_of = [self.buffers[value] for value in (*operation.operands, *operation.results)]
                    self.call(self.library.entry_for(operation), memory_of, operation)
                case name:
                    self._flow[name](self, operation)
        return block.terminator.operands

    def call(self, entry: Entry, arguments: Sequence[Buffer], source: Operation) -> None:
        build, work = self.build, entry.work
        with self._profiler.measuring(build, entry.name, source) if self._profiler else nullcontext():
            if work is None:
                build.call(entry.name, [*arguments, *entry.sizes])
                return
            tasks, cost, *sizes = (build.index(size).value for size in (work.tasks, work.cost, *entry.sizes))
            where = {"tk.on_this_thread": Unit()} if "scratch" in self._regions else {}
            self.cycles += work.tasks * work.cost if where else 0
            operands = [tasks, cost, *(buffer.value for buffer in arguments), *sizes]
            build.emit("tk.launch", operands, (), (), callee=SymbolRef(entry.name), **where)

    def _allocate(self, operation: Operation) -> None:
        for result, (kind, number) in zip(operation.results, operation.attributes["tk.storage"], strict=True):
            if kind == "operand":
                self.buffers[result] = self.buffers[operation.operands[number]]
            elif kind == "output":
                self.hold(result, self._output(number))
            elif kind == "slot":
                self.hold(result, self.ask("tk_reserve", number, self._checked_size(result)))
            else:
                self.hold(result, self._regions[kind], number)

    def _checked_size(self, value: Value) -> Dim:
        """Sizes from data may multiply past 64 bits, so the check multiplies them as floats."""
        build, type = self.build, tensor_type(value)
        if not type.is_static:
            estimate = build.constant(1.0, F64)
            for size in type.shape:
                estimate = estimate * build.register(size, F64)
            listed = [part for size in type.shape for part in (", ", size)][1:]
            build.require(abs(estimate) <= float(dims.MAX_SIZE), "no memory can hold the shape [", *listed, "]")
        return type.bytes

    def _output(self, position: int) -> Buffer:
        value = self._undelivered.pop(position)
        size = self._checked_size(value)
        for axis, extent in enumerate(tensor_type(value).shape):
            if not isinstance(extent, int):
                self.build.call("tk_output_size", [position, axis, extent])
        return self.ask("tk_output", position, size)
