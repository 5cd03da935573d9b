"""The kernels of one module. Equal groups share a function, which is generated once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Elements, Unit
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value, make_function
from tensorkiln.ir.types import INDEX
from tensorkiln.kernels import (
    block_product,
    contraction,
    depthwise,
    depthwise_dots,
    dot_products,
    rows,
    scatter,
    transforms,
)
from tensorkiln.kernels.checkpoints import check_outer_loops, checkpoint
from tensorkiln.kernels.formulas import Formulas
from tensorkiln.kernels.kernel import Kernel, Work
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer, memory_type
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import symbols, tk
from tensorkiln.primitives.evaluator import specialise
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.targets.target import Target


def _contraction(kernel: Kernel) -> Work:
    return (dot_products.generate if dot_products.leads(kernel) else contraction.generate)(kernel)


def _depthwise(kernel: Kernel) -> Work:
    return (depthwise_dots.generate if kernel.formulas.leader(tk.Conv).format else depthwise.generate)(kernel)


# The kernel's name and its generator, by the primitive that leads a group. Any other leads a group of rows.
GENERATORS: Mapping[type[Operation], tuple[str, Callable[[Kernel], Work]]] = {
    tk.Contract: ("contraction", _contraction),
    tk.BlockProduct: ("blocks", block_product.generate),
    tk.Conv: ("depthwise", _depthwise),
    tk.Transform: ("transforms", transforms.generate),
    tk.Scatter: ("scatter", scatter.generate),
}


@dataclass(frozen=True)
class Entry:
    """A function of the operands' memory, the results' memory and `sizes`. Without `work` it is simply called."""

    name: str
    sizes: tuple[Dim, ...]
    work: Work | None

    def renamed(self, symbols: Mapping[str, Dim]) -> Entry:
        work = self.work and Work(*specialise((self.work.tasks, self.work.cost), symbols))
        return Entry(self.name, specialise(self.sizes, symbols), work)


class Library:
    def __init__(self, target: Target, on_kernel: Callable[[Operation], None]) -> None:
        self.functions: list[Operation] = []
        self._target = target
        self._on_kernel = on_kernel
        self._entries: dict[Hashable, tuple[Entry, list[str]]] = {}

    def entry_for(self, operation: tk.Fused | tk.Kernel) -> Entry:
        """Groups that differ only in the names of their symbols are equal. Symbols are numbered as they were made."""
        names = sorted(symbols.mentioned(operation), key=lambda name: (len(name), name))
        neutral = {
            name: dims.symbol(f"{dims.SIGNED_PREFIX * (name[0] == dims.SIGNED_PREFIX)}s{at}")
            for at, name in enumerate(names)
        }
        key = _structure(operation, {}, neutral)
        if key not in self._entries:
            entry = self._generate(operation) if isinstance(operation, tk.Fused) else self._adopt(operation)
            self._entries[key] = entry, names
        entry, first_names = self._entries[key]
        return entry.renamed(dict(zip(first_names, map(dims.symbol, names), strict=True)))

    def add(self, stem: str, body: Block, source: Operation, sizes: tuple[Dim, ...], work: Work | None) -> Entry:
        name = f"{stem}_{len(self.functions)}"
        body.operations.append(Operation("func.return", (), (), source.location))
        attributes = {"sym_visibility": "private", **({"tk.parallel": Unit()} if work else {})}
        self.functions.append(make_function(name, body, source.location, attributes))
        self._on_kernel(self.functions[-1])
        return Entry(name, sizes, work)

    def _generate(self, fused: Operation) -> Entry:
        tensors = [*fused.body.arguments, *fused.body.terminator.operands]
        span, memory = [Value(INDEX), Value(INDEX)], [Value(memory_type(tensor_type(x).dtype)) for x in tensors]
        body = Block([*span, Value(INDEX), *memory])
        build = Builder(body, fused.location)
        buffers = {x: Buffer(build, value, tensor_type(x).dtype) for x, value in zip(tensors, memory, strict=True)}
        formulas = Formulas(fused.body)
        stem, generate = GENERATORS.get(type(formulas.first), ("rows", rows.generate))
        work = generate(Kernel(build, self._target, formulas, buffers, [Register(build, x, INDEX) for x in span]))
        return self.add(stem, body, fused, tuple(map(dims.symbol, build.captured)), work)

    def _adopt(self, kernel: tk.Kernel) -> Entry:
        """The loops that an operator wrote, as a function."""
        task, *arguments = kernel.body.arguments
        # An innermost loop runs over some tensor, and so ends soon.
        check_outer_loops(kernel.body)
        operations = kernel.body.operations[:-1]
        if kernel.tasks is None:
            body = Block(arguments, [checkpoint(kernel.location), *operations])
            return self.add("loops", body, kernel, kernel.sizes, None)
        body = Block([Value(INDEX), Value(INDEX), Value(INDEX), *arguments])
        build = Builder(body, kernel.location)
        each = Block([task], [*operations, Operation("scf.yield", (), (), kernel.location)])
        build.emit("scf.for", [*body.arguments[:2], build.index(1).value], [], [each])
        return self.add("loops", body, kernel, kernel.sizes, Work(kernel.tasks, kernel.cost))


def _structure(operation: Operation, numbers: dict[Value, int], neutral: Mapping[str, Dim]) -> Hashable:
    """All that decides an operation's code."""

    def define(values: list[Value]) -> Hashable:
        for value in values:
            numbers[value] = len(numbers)
        return tuple(specialise(value.type, neutral) for value in values)

    blocks = [
        (define(block.arguments), *(_structure(nested, numbers, neutral) for nested in block.operations))
        for block in operation.blocks()
    ]
    attributes = tuple(
        (name, value.read().tobytes() if isinstance(value, Elements) else repr(specialise(value, neutral)))
        for name, value in operation.attributes.items()
        if name != "tk.storage"
    )
    operands = tuple(numbers.get(operand) for operand in operation.operands)
    return operation.name, operands, define(operation.results), attributes, *blocks
