"""Makes a module's machine code. LLVM takes as long as the kernel generator, so it works beside it, on a thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tensorkiln.codegen import background, machine
from tensorkiln.codegen.llvm import Translation, translate
from tensorkiln.codegen.object_formats import object_format_of
from tensorkiln.codegen.symbols import Symbols
from tensorkiln.codegen.weights import Blob
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.targets.platforms import find_platform
from tensorkiln.targets.target import Target

# Enough operations to pay for LLVM's start. Batches go by size and not by time, so that builds repeat.
_BATCH_OPERATIONS = 1200
# Weights of this size take long enough to write that even a little code is better made beside them.
_WORTH_A_THREAD = 16 << 20
# LLVM's good register allocator follows each value through every block that it is alive in. An entry with so many
# operations, and so many values alive on average, gets the plain one: it only makes calls.
_LONG_ENTRY, _MANY_ALIVE = 3000, 200


class Objects:
    """A context, in which `offer` takes each kernel as it is generated, and `offer_rest` then the whole module."""

    def __init__(self, target: Target, opt_level: int, model_name: str) -> None:
        self.blob = Blob()
        self.target = target
        self._symbols = _symbols(target, model_name)
        self._opt_level = opt_level
        self._thread = ThreadPoolExecutor(1)
        self._emitters: list[Callable[[], bytes]] = []
        self._taken: list[Operation] = []
        self._waiting: list[Operation] = []
        self._waiting_operations = 0

    def __enter__(self) -> Objects:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def offer(self, function: Operation) -> None:
        """`function` is complete, and calls only those offered before it."""
        self._waiting.append(function)
        self._waiting_operations += sum(1 for _ in function.walk())
        if self._waiting_operations >= _BATCH_OPERATIONS:
            self._taken += self._waiting
            self._start(self._waiting, entry="")
            self._waiting, self._waiting_operations = [], 0

    def offer_rest(self, module: Operation) -> None:
        taken, entry, main = set(self._taken), module.attributes["tk.entry"], entry_function(module)
        rest = [function for function in _functions(module) if function not in taken]
        if not _is_crowded(main):
            self._start(rest, entry)
            return
        kernels = [function for function in rest if function is not main and function.blocks()]
        self._taken += kernels
        self._start(kernels, entry="")
        self._start([main], entry, is_plain=True)

    def collect(self) -> list[bytes]:
        return [emit() for emit in self._emitters]

    def _start(self, functions: Sequence[Operation], entry: str, *, is_plain: bool = False) -> None:
        translation = translate(functions, self.target, self._symbols, self.blob, entry, self._taken)
        emit = partial(machine.emit_object, translation, self.target, self._opt_level, is_plain)
        is_small = not self._taken and self.blob.size < _WORTH_A_THREAD
        self._emitters.append(emit if is_small else background.start(self._thread, emit))


def _is_crowded(function: Operation) -> bool:
    operations = list(function.walk())
    if len(operations) < _LONG_ENTRY:
        return False
    last_uses = {operand: at for at, operation in enumerate(operations) for operand in operation.operands}
    made = ((at, each) for at, each in enumerate(operations) if each.name != "arith.constant")
    lives = sum(last_uses.get(result, at) - at for at, operation in made for result in operation.results)
    return lives > _MANY_ALIVE * len(operations)


def translate_whole(module: Operation, target: Target, model_name: str) -> Translation:
    """As one LLVM module, for dumps."""
    return translate(_functions(module), target, _symbols(target, model_name), Blob(), module.attributes["tk.entry"])


def _symbols(target: Target, model_name: str) -> Symbols:
    return object_format_of(find_platform(target.triple)).symbols(model_name)


def _functions(module: Operation) -> list[Operation]:
    return [operation for operation in module.body.operations if operation.name == "func.func"]
