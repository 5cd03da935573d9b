"""Irregular computations, written as loops with the builder that the tuned kernels use."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Region, Value
from tensorkiln.ir.types import INDEX, DType, TensorType
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer, memory_type
from tensorkiln.loops.registers import Register
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.sizes import as_shape
from tensorkiln.primitives.tensor import Tensor


def kernel(
    body: Callable[..., None],
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[DType, Sequence[Dim]]],
    *,
    tasks: Dim | None = None,
    cost: Dim = 1000,
) -> list[Tensor]:
    """The tensors that `body(build, *input buffers, *output buffers)` fills. They start uninitialised.

    Scratch memory is an output that nobody uses. For a size that depends on data, fill a buffer of the largest size
    and a count, and then slice by `count.dim()`.

    With `tasks`, `body` takes a task's number after `build`, and runs once for each, on any thread, for about `cost`
    cycles. Such a body may not fail, or call what does.
    """
    graph = active_graph()
    types = [TensorType(dtype, as_shape(shape)) for dtype, shape in outputs]
    operands = [*(tensor_type(x.value) for x in inputs), *types]
    block = Block([Value(INDEX), *(Value(memory_type(type.dtype)) for type in operands)])
    build = Builder(block, graph.location)
    task, *memory = block.arguments
    buffers = [Buffer(build, value, type.dtype, type.shape) for value, type in zip(memory, operands, strict=True)]
    body(build, *([] if tasks is None else [Register(build, task, INDEX)]), *buffers)
    build.emit("tk.yield", [])
    # MLIR looks up no symbol from inside an operation that it does not know, and so would refuse a `func.call` here.
    for call in (each for each in block.walk() if each.name == "func.call"):
        call.name = "tk.call"
    sizes = tuple(map(dims.symbol, build.captured))
    attributes = {"sizes": sizes} if tasks is None else {"sizes": sizes, "tasks": tasks, "cost": cost}
    operation = Operation("tk.kernel", [x.value for x in inputs], types, graph.location, attributes, [Region(block)])
    return [Tensor(result) for result in graph.append(operation).results]
