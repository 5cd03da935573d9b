"""Where each memref may flow: which may be written to, and which may outlive the block that made them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import MemRefType

# The operand that each operation writes to.
_TARGETS = {"memref.store": 1, "memref.copy": 1, "vector.store": 1, "vector.maskedstore": 0}


class Aliasing:
    def __init__(self, module: Operation, symbols: Mapping[str, Operation]) -> None:
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        targets, handed_on = [], []
        for operation in module.walk():
            self._follow(operation, symbols)
            if operation.name in _TARGETS:
                targets.append(operation.operands[_TARGETS[operation.name]])
            elif operation.name in ("func.return", "scf.yield", "scf.condition"):
                handed_on += operation.operands
        self.written, self.escaping = self._with_sources(targets), self._with_sources(handed_on)

    def _flow(self, sources: Sequence[Value], *receivers: Sequence[Value]) -> None:
        for values in receivers:
            for source, value in zip(sources, values, strict=True):
                if isinstance(value.type, MemRefType):
                    self._sources[value].append(source)

    def _follow(self, operation: Operation, symbols: Mapping[str, Operation]) -> None:
        operands, results, blocks = operation.operands, operation.results, operation.blocks()
        match operation.name:
            case "memref.cast":
                self._flow(operands, results)
            case "arith.select":
                self._flow(operands[1:], results * 2)
            case "func.call":
                callee = symbols[operation.attributes["callee"].name].body
                self._flow(operands, callee.arguments)
                self._flow(callee.terminator.operands, results)
            case "scf.if":
                for block in blocks:
                    self._flow(block.terminator.operands, results)
            case "scf.for":
                for sources in (operands[3:], blocks[0].terminator.operands):
                    self._flow(sources, blocks[0].arguments[1:], results)
            case "scf.while":
                for sources in (operands, blocks[1].terminator.operands):
                    self._flow(sources, blocks[0].arguments)
                self._flow(blocks[0].terminator.operands[1:], blocks[1].arguments, results)

    def _with_sources(self, values: Iterable[Value]) -> set[Value]:
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                waiting += self._sources.get(value, ())
        return found
