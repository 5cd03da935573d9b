"""For `--profile`: the clock around each call of a kernel, and a count of the work that it does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import INDEX
from tensorkiln.loops.builder import Builder
from tensorkiln.primitives.elementwise import ELEMENTWISE
from tensorkiln.primitives.graph import tensor_type

_UNITS = ("tk.fused", "tk.kernel")


class Profiler:
    def __init__(self) -> None:
        self.kernels: list[dict[str, Any]] = []

    @contextmanager
    def measuring(self, build: Builder, name: str, source: Operation) -> Iterator[None]:
        started = build.call_for(INDEX, "tk_nanoseconds")
        yield
        build.call("tk_account", [len(self.kernels), started, _operations(source), _bytes(source)])
        places = (
            place for operation in source.walk() if operation.name in _UNITS for place in operation.location.sources()
        )
        self.kernels.append({"name": name, "nodes": list(dict.fromkeys(place.describe_node() for place in places))})


def _operations(operation: Operation) -> Dim:
    """Additions and multiplications as the kernel does them. Winograd's form needs fewer than the model's."""
    if operation.name in ("tk.fused", "tk.tiles"):
        repeats: Dim = operation.attributes.get("tasks", 1)
        return repeats * sum(map(_operations, operation.body.operations))
    if operation.name in ELEMENTWISE or operation.name == "tk.reduce":
        return tensor_type(operation.operands[0]).count
    if operation.name not in ("tk.contract", "tk.conv"):
        return 0
    result, (a, weights) = tensor_type(operation.result), map(tensor_type, operation.operands)
    depth = weights.shape[:-1] if operation.name == "tk.conv" else a.shape[result.rank - 1 :]
    return 2 * result.count * dims.product(depth)


def _bytes(operation: Operation) -> Dim:
    """A table that is only looked into counts for no more than what is taken from it."""
    values = dict.fromkeys([*operation.reads(), *(operation.results if operation.name != "tk.tiles" else ())])
    taken = {
        nested.operands[0].type: tensor_type(nested.result).bytes
        for nested in operation.walk()
        if nested.name == "tk.gather"
    }
    return sum(
        taken.get(value.type, tensor_type(value).bytes) if operation.name == "tk.fused" else tensor_type(value).bytes
        for value in values
    )
