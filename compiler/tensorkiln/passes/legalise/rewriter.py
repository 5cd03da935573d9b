"""Rewrites one function, operation by operation. The rules for each dialect register themselves here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tensorkiln.diagnostics import Location
from tensorkiln.diagnostics.placing import placing
from tensorkiln.ir.attributes import DenseArray, Elements, Number
from tensorkiln.ir.dialects.arith import PREDICATES
from tensorkiln.ir.dialects.rules import mask_of, types_of
from tensorkiln.ir.operations import Block, Operation, Value, make_function
from tensorkiln.ir.types import BOOL, I64, INDEX, DType, MemRefType, Type, VectorType, element_of
from tensorkiln.kernels.checkpoints import check_outer_loops, checkpoint
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Position
from tensorkiln.loops.registers import Register
from tensorkiln.passes.legalise.plan import Plan

# Deep enough for any sensible recursion. Each call also checks that the stack has room.
MAX_CALL_DEPTH = 2000

Rule = Callable[["Rewriter", Operation], Sequence[Value]]
_RULES: dict[str, Rule] = {}


def rewrites(*names: str) -> Callable[[Rule], Rule]:
    """A rule gives the new values of all the operation's results, flattened."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@dataclass(frozen=True)
class Memory:
    address: Value
    sizes: Sequence[Position]
    dtype: DType


class Rewriter:
    def __init__(self, body: Block, location: Location, plan: Plan, depth: Value | None = None) -> None:
        self.build, self.plan = Builder(body, location), plan
        self.depth = self.build.index(0) if depth is None else self.index(depth)
        self._values: dict[Value, Sequence[Value]] = {}

    def __getitem__(self, value: Value) -> Value:
        return self._values[value][0]

    def flat(self, values: Iterable[Value]) -> list[Value]:
        return [part for value in values for part in self._values[value]]

    def bind(self, values: Iterable[Value], flat: Sequence[Value]) -> None:
        parts = iter(flat)
        for value in values:
            self._values[value] = [next(parts) for _ in self.plan.flat_types([value.type])]

    def memory(self, value: Value) -> Memory:
        assert isinstance(value.type, MemRefType)
        address, *dynamic = self._values[value]
        sizes = [self.index(dynamic.pop(0)) if size is None else size for size in value.type.shape]
        return Memory(address, sizes, value.type.dtype)

    def rewrite_block(self, block: Block, arguments: Sequence[Value], terminator: str) -> None:
        location = self.build.location
        self.bind(block.arguments, arguments)
        for operation in block.operations[:-1]:
            self.build.location = replace(operation.location, op=operation.name)
            with placing(self.build):
                self.bind(operation.results, _RULES[operation.name](self, operation))
        self.build.location = location
        self.build.emit(terminator, self.flat(block.terminator.operands))

    def op(self, name: str, *operands: Value, type: Type | None = None, **attributes: Any) -> Value:
        """An operation with one result, by default of its last operand's type. It stays where it is written."""
        return self.build.emit(name, operands, [type or operands[-1].type], **attributes)[0]

    def constant(self, number: float, type: Type) -> Value:
        dtype = element_of(type)
        if isinstance(type, VectorType):
            return self.op("vector.broadcast", self.constant(number, dtype), type=type)
        return self.literal(bool(number) if dtype is BOOL else Number(number, dtype), type)

    def literal(self, value: bool | Number | Elements, type: Type) -> Value:
        return self.op("arith.constant", type=type, value=value)

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        other = self.constant(right, left.type) if isinstance(right, int) else right
        number = PREDICATES["arith.cmpi"].index(predicate)
        return self.op("arith.cmpi", left, other, type=mask_of(left.type), predicate=number)

    def index(self, value: Value) -> Register:
        return Register(self.build, value, INDEX)

    def position(self, position: Position) -> Value:
        return self.build.index(position).value

    def require(self, condition: Value, *message: str | Position) -> None:
        """Of a vector, every lane must hold."""
        if isinstance(condition.type, VectorType):
            condition = self.reduce("arith.andi", self.lanes(condition))
        self.build.require(Register(self.build, condition, BOOL), *message)

    def lanes(self, vector: Value) -> list[Value]:
        assert isinstance(vector.type, VectorType)
        return [self.lane(vector, lane) for lane in range(vector.type.shape[0])]

    def lane(self, vector: Value, lane: int) -> Value:
        position = DenseArray(I64, (lane,))
        return self.op("vector.extract", vector, type=element_of(vector.type), static_position=position)

    def choose(self, position: Value, options: Sequence[Value]) -> Value:
        chosen = options[0]
        for number, option in enumerate(options[1:], 1):
            chosen = self.op("arith.select", self.compare("eq", position, number), option, chosen)
        return chosen

    def reduce(self, name: str, values: Sequence[Value]) -> Value:
        return reduce(lambda total, value: self.op(name, total, value), values)


def rewrite_function(function: Operation, plan: Plan) -> Operation:
    """The first argument of the new function is how deep the calls have nested."""
    body = Block(map(Value, [INDEX, *plan.flat_types(types_of(function.body.arguments))]))
    depth, *arguments = body.arguments
    out = Rewriter(body, function.location, plan, depth)
    out.require(out.compare("sle", depth, MAX_CALL_DEPTH), f"calls nest more than {MAX_CALL_DEPTH} deep")
    out.rewrite_block(function.body, arguments, "func.return")
    if check_outer_loops(body):
        body.operations.insert(0, checkpoint(function.location))
    return make_function(plan.name_of(function.attributes["sym_name"]), body, function.location)
