"""Writes loop-level IR as Python reads.

An operation without side effects is written once, in the outermost loop that has its operands. That does the work of
LLVM's common-subexpression and loop-invariant passes at no cost, so we need not run them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tensorkiln.diagnostics import Location
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import DenseArray, Elements, Number, SymbolRef, Unit
from tensorkiln.ir.dims import Atom, Dim, Expr, Monomial, Shape
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.types import BOOL, I32, I128, INDEX, DType, MemRefType, Type, VectorType
from tensorkiln.loops.memory import Buffer, Position, Variable, memory_type
from tensorkiln.loops.registers import Operand, Register, machine_dtype, register_type


@dataclass
class _Scope:
    block: Block
    is_conditional: bool
    keys: list[Hashable] = field(default_factory=list)


@dataclass
class Loop:
    """A loop being written. Assign to `carried` for the next trip; after the loop it holds the results."""

    index: Dim
    carried: list[Register]


class Builder:
    """Appends to the body of one function. A symbol that nothing binds is `captured` as a further argument."""

    def __init__(self, body: Block, location: Location) -> None:
        self.location = location
        self.captured: list[str] = []
        self._scopes = [_Scope(body, is_conditional=True)]
        self._depths: dict[Value, int] = {}
        self._written: dict[Hashable, Any] = {}
        self._symbols: dict[str, Register] = {}

    def emit(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Type] = (),
        blocks: Sequence[Block | None] = (),
        **attributes: Any,
    ) -> list[Value]:
        regions = [Region(block) if block else Region() for block in blocks]
        return self._place(
            Operation(name, operands, results, self.location, attributes, regions), len(self._scopes) - 1
        )

    def _place(self, operation: Operation, depth: int) -> list[Value]:
        self._scopes[depth].block.operations.append(operation)
        for result in operation.results:
            self._depths[result] = depth
        return operation.results

    def _remember(self, key: Hashable, written: object, depth: int) -> None:
        self._written[key] = written
        self._scopes[depth].keys.append(key)

    def produce(
        self, name: str, operands: Sequence[Value], dtype: DType, lanes: int = 1, **attributes: Any
    ) -> Register:
        """An operation that must stay where it is, such as a load."""
        (value,) = self.emit(name, operands, [register_type(machine_dtype(dtype), lanes)], **attributes)
        return Register(self, value, dtype, lanes)

    def shared(self, name: str, operands: Sequence[Value], type: Type, attributes: Mapping[str, Any]) -> Value:
        key = (name, *operands, type, *attributes.values())
        value: Value | None = self._written.get(key)
        if value is None:
            depth = len(self._scopes) - 1
            needed = max([self._depths.get(operand, 0) for operand in operands])
            while depth > needed and not self._scopes[depth].is_conditional:
                depth -= 1
            (value,) = self._place(Operation(name, operands, [type], self.location, attributes), depth)
            self._remember(key, value, depth)
        return value

    def pure(
        self, name: str, operands: Sequence[Register], dtype: DType, lanes: int, attributes: Mapping[str, Any] = {}
    ) -> Register:
        type = register_type(machine_dtype(dtype), lanes)
        return Register(self, self.shared(name, [x.value for x in operands], type, attributes), dtype, lanes)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Register:
        """For a type without arithmetic, `number` is the bits."""
        if lanes > 1 and machine_dtype(dtype) is I128:
            # NumPy has no such integer to hold a vector constant in.
            return self.pure("vector.broadcast", [self.constant(number, dtype)], dtype, lanes)
        key = (repr(number), dtype, lanes)
        register: Register | None = self._written.get(key)
        if register is None:
            machine = machine_dtype(dtype)
            held = _as_held(number, machine)
            type = register_type(machine, lanes)
            scalar = held if machine is BOOL else Number(held, machine)
            value = self._constant(scalar if lanes == 1 else Elements.splat(held, machine, (lanes,), type), type)
            register = self._written[key] = Register(self, value, dtype, lanes, number)
        return register

    def vector(self, numbers: tuple[float, ...], dtype: DType) -> Register:
        if (numbers, dtype) not in self._written:
            type = VectorType(machine_dtype(dtype), (len(numbers),))
            value = self._constant(Elements.of(np.array(numbers, type.dtype.numpy), type), type)
            self._written[numbers, dtype] = Register(self, value, dtype, len(numbers))
        register: Register = self._written[numbers, dtype]
        return register

    def _constant(self, attribute: object, type: Type) -> Value:
        return self._place(Operation("arith.constant", (), [type], self.location, {"value": attribute}), 0)[0]

    def register(self, operand: Operand, dtype: DType) -> Register:
        """A number, a dimension or a register, as a register of `dtype`."""
        if isinstance(operand, Expr):
            operand = self.index(operand)
        return operand.convert(dtype) if isinstance(operand, Register) else self.constant(operand, dtype)

    def bind(self, name: str, register: Register) -> None:
        self._symbols[name] = register.convert(INDEX)

    def symbol(self, register: Register, extent: Dim) -> Dim:
        """A symbol for a register that is known to lie in `range(extent)`."""
        name = f"i{len(self._symbols)}"
        self.bind(name, register)
        return dims.index_symbol(name, extent)

    def index(self, position: Position) -> Register:
        """The value of a dimension or an index expression."""
        if isinstance(position, Register):
            return position.convert(INDEX)
        if isinstance(position, int):
            return self.constant(position, INDEX)
        register: Register | None = self._written.get(position)
        if register is None:
            terms = [self._term(monomial, scale) for monomial, scale in sorted(position.terms.items()) if monomial]
            register = reduce(Register.__add__, sorted(terms, key=self._variation))
            # The constant comes last, where the instruction selector finds it as a displacement.
            register = register + position.terms[()] if () in position.terms else register
            self._remember(position, register, self._depths.get(register.value, 0))
        return register

    def address(self, memory: Value, position: Position) -> list[Value]:
        """Memory and an index into it. Neighbours share one address, and differ by their constant index.

        What the innermost loop does not change is added first. The rest is then one addressing mode, which spares us
        LLVM's slow strength reduction.
        """
        if not isinstance(position, Expr):
            return [memory, self.index(position).value]
        assert isinstance(memory.type, MemRefType)
        displacement = position.terms.get((), 0)
        key = (memory, position - displacement)
        base: Value | None = self._written.get(key)
        if base is None:
            base, type = memory, MemRefType(memory.type.dtype)
            for part in self._by_depth(position - displacement):
                base = self.shared("tk.offset", [base, self.index(part).value], type, {})
            self._remember(key, base, self._depths[base])
        return [base, self.index(displacement).value]

    def _by_depth(self, position: Dim) -> list[Dim]:
        """The terms that the innermost loop does not change, if any, and then the others."""
        terms = dims.terms_of(position)
        depths = {key: self._variation(self._term(key, scale))[1] for key, scale in terms.items()}
        innermost = max(depths.values())
        settled = dims.from_terms({key: terms[key] for key, depth in depths.items() if depth < innermost})
        return [position] if settled == 0 else [settled, position - settled]

    def _variation(self, register: Register) -> tuple[int, int]:
        """Combining operands in this order lets the part that a loop does not change leave the loop."""
        return register.lanes, self._depths.get(register.value, 0)

    def _term(self, monomial: Monomial, scale: int) -> Register:
        register: Register | None = self._written.get((monomial, scale))
        if register is None:
            factors = [self._atom(atom) for atom in monomial] + ([self.constant(scale, INDEX)] if scale != 1 else [])
            register = reduce(Register.__mul__, sorted(factors, key=self._variation))
            self._remember((monomial, scale), register, self._depths.get(register.value, 0))
        return register

    def _atom(self, atom: Atom) -> Register:
        if atom.kind == "symbol":
            if atom not in self._symbols:
                self.captured.append(str(atom))
                self._symbols[atom] = Register(self, Value(INDEX), INDEX)
                self._scopes[0].block.arguments.append(self._symbols[atom].value)
            return self._symbols[atom]
        first, second, *others = map(self.index, atom.arguments)
        match atom.kind:
            case "floordiv" | "mod":
                divisor = second if second.constant else second.maximum(1)
                quotient = first.apply(
                    "arith.divui" if dims.never_negative(atom.arguments[0]) else "arith.floordivsi", divisor
                )
                return quotient if atom.kind == "floordiv" else first - quotient * divisor
            case "min":
                return first.minimum(second)
            case "max":
                return first.maximum(second)
            case "less":
                return (first < second).convert(INDEX)
            case "equal":
                return first.equal(second).convert(INDEX)
            case "choose":
                return first.unequal(0).select(second, others[0])
            case _:
                return reduce(lambda size, other: size.equal(1).select(other, size), [second, *others], first)

    def condition(self, condition: Position) -> Register:
        return (condition if isinstance(condition, Register) else self.index(condition)).convert(BOOL)

    @contextmanager
    def block(self, types: Sequence[Type] = (), *, is_conditional: bool = True) -> Iterator[Block]:
        block = Block(Value(type) for type in types)
        self._depths.update(dict.fromkeys(block.arguments, len(self._scopes)))
        self._scopes.append(_Scope(block, is_conditional))
        yield block
        for key in self._scopes.pop().keys:
            self._written.pop(key, None)

    def _as(self, values: Sequence[Value], models: Sequence[Register]) -> list[Register]:
        return [Register(self, value, model.dtype, model.lanes) for value, model in zip(values, models, strict=True)]

    @contextmanager
    def _for(self, start: Position, stop: Position, step: int, loop: Loop, **notes: Unit) -> Iterator[Register]:
        initial = loop.carried
        operands = [register.value for register in (*map(self.index, (start, stop, step)), *initial)]
        types = [register.value.type for register in initial]
        with self.block([INDEX, *types], is_conditional=False) as body:
            loop.carried = self._as(body.arguments[1:], initial)
            yield Register(self, body.arguments[0], INDEX)
            self.emit("scf.yield", [new.splat(old.lanes).value for new, old in zip(loop.carried, initial, strict=True)])
        loop.carried = self._as(self.emit("scf.for", operands, types, [body], **notes), initial)

    @contextmanager
    def loop(
        self,
        extent: Dim,
        carry: Sequence[Register] = (),
        *,
        start: Position = 0,
        stop: Position | None = None,
        step: int = 1,
        always_runs: bool = False,
        is_hot: bool = False,
    ) -> Iterator[Loop]:
        """A loop over `range(extent)`, or over a part of it, whose index is a symbol.

        One that `is_hot` gets its registers before the constants of what follows it.
        """
        loop = Loop(0, list(carry))
        if extent == 1 and stop is None:
            yield loop
            return
        notes = {name: Unit() for name, holds in (("tk.always_runs", always_runs), ("tk.hot", is_hot)) if holds}
        with self._for(start, extent if stop is None else stop, step, loop, **notes) as index:
            loop.index = self.symbol(index, extent)
            yield loop

    @contextmanager
    def each(self, stop: Position, *, start: Position = 0, step: int = 1) -> Iterator[Register]:
        """A loop whose index is a register, for bounds that come from data."""
        with self._for(start, stop, step, Loop(0, [])) as index:
            yield index

    @contextmanager
    def repeat_while(self, condition: Callable[[], Register]) -> Iterator[None]:
        with self.block() as test:
            self.emit("scf.condition", [condition().value])
        with self.block() as body:
            yield
            self.emit("scf.yield", [])
        self.emit("scf.while", [], [], [test, body])

    @contextmanager
    def when(self, condition: Position) -> Iterator[None]:
        if condition == 1:
            yield
            return
        test = self.condition(condition)
        with self.block() as body:
            yield
            self.emit("scf.yield", [])
        self.emit("scf.if", [test.value], [], [body, None])

    def branch(
        self, condition: Position, if_true: Callable[[], Sequence[Register]], if_false: Callable[[], Sequence[Register]]
    ) -> list[Register]:
        """The registers that the side taken gives. Only that side runs, and only it is written if it is known."""
        if isinstance(condition, int):
            return list(if_true() if condition else if_false())
        test = self.condition(condition)
        blocks = []
        for side in (if_true, if_false):
            with self.block() as block:
                results = side()
                self.emit("scf.yield", [result.value for result in results])
            blocks.append(block)
        return self._as(self.emit("scf.if", [test.value], [result.value.type for result in results], blocks), results)

    def stack(self, dtype: DType, count: int, shape: Shape = ()) -> Buffer:
        """Uninitialised memory that lasts for the call."""
        attributes = {"operandSegmentSizes": DenseArray(I32, (0, 0)), "alignment": 64 if count > 1 else dtype.size}
        type = MemRefType(memory_type(dtype).dtype, (count,))
        (value,) = self._place(Operation("memref.alloca", (), [type], self.location, attributes), 0)
        return Buffer(self, value, dtype, shape)

    def variable(self, initial: Operand, dtype: DType = INDEX) -> Variable:
        return Variable(self.register(initial, dtype))

    def memory_at(self, address: Register, dtype: DType, shape: Shape = ()) -> Buffer:
        return Buffer(self, self.emit("tk.memory", [address.value], [memory_type(dtype)])[0], dtype, shape)

    def call(self, name: str, arguments: Sequence[Position | Buffer], results: Sequence[Type] = ()) -> list[Value]:
        """Call a function of the module or of the C runtime, which is passed the context first and may fail."""
        operands = [x.value if isinstance(x, Register | Buffer) else self.index(x).value for x in arguments]
        return self.emit("func.call", operands, results, callee=SymbolRef(name))

    def launch(self, kernel: str, arguments: Sequence[Position | Buffer], *, on_this_thread: bool = False) -> None:
        """Runs a parallel kernel. The arguments start with its count of tasks, and the cycles that one takes."""
        operands = [x.value if isinstance(x, Buffer) else self.index(x).value for x in arguments]
        where = {"tk.on_this_thread": Unit()} if on_this_thread else {}
        self.emit("tk.launch", operands, (), (), callee=SymbolRef(kernel), **where)

    def weights(self, value: Elements, dtype: DType) -> Buffer:
        """A constant, in the library's weights."""
        return Buffer(self, self.emit("tk.weights", [], [memory_type(dtype)], value=value)[0], dtype)

    def copy(self, destination: Buffer, source: Buffer, size: Position) -> None:
        self.emit("tk.memcpy", [destination.value, source.value, self.index(size).value])

    def call_for(self, dtype: DType, name: str, *arguments: Position | Buffer) -> Register:
        return Register(self, self.call(name, arguments, [machine_dtype(dtype)])[0], dtype)

    def require(self, condition: Position, *message: str | Position) -> None:
        """Stop the run unless `condition` holds, with a message of text and integers that names the node."""
        texts, values = [f"{self.location.describe_node()}: "], []
        for part in message:
            if isinstance(part, str | int):
                texts[-1] += str(part)
            else:
                texts.append("")
                values.append(self.index(part).value)
        self.emit("tk.assert", [self.condition(condition).value, *values], message=tuple(texts))


def _as_held(number: float, machine: DType) -> Any:
    if machine is BOOL:
        return bool(number)
    if machine.is_float:
        with np.errstate(over="ignore"):
            return float(machine.numpy.type(number))
    half = 1 << machine.bits - 1
    return (int(number) + half) % (2 * half) - half
