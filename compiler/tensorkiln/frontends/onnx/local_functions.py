"""The functions that a model defines for itself, checked before any is inlined."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from onnx import FunctionProto, ModelProto, NodeProto

from tensorkiln.diagnostics import InvalidError, LimitError
from tensorkiln.frontends.onnx.limits import MAX_NESTING, MAX_NODES
from tensorkiln.frontends.onnx.ordering import subgraphs
from tensorkiln.frontends.onnx.types import read_domain, read_text

_Key: TypeAlias = tuple[str, str, str]


class LocalFunctions:
    def __init__(self, functions: Iterable[FunctionProto] = ()) -> None:
        self._functions: dict[_Key, FunctionProto] = {}
        self._sizes: dict[int, int] = {}
        for function in functions:
            key = (read_domain(function.domain), function.name, function.overload)
            if self._functions.setdefault(key, function) != function:
                raise InvalidError("duplicate-name", f"the function '{read_text(function.name)}' is defined twice")

    @staticmethod
    def of(model: ModelProto) -> LocalFunctions:
        """Refuses recursion, and a model that would grow past the limits, without expanding anything."""
        functions = LocalFunctions(model.functions)
        check_node_count(functions._count_nodes(model.graph.node, (), 0))
        return functions

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        if not self._functions:
            return None
        return self._functions.get((read_domain(node.domain), node.op_type, node.overload))

    def _count_nodes(self, nodes: Iterable[NodeProto], callers: tuple[FunctionProto, ...], depth: int) -> int:
        check_nesting(depth)
        total = 0
        for node in nodes:
            total += 1 + sum(self._count_nodes(graph.node, callers, depth + 1) for graph in subgraphs(node))
            function = self.called_by(node)
            if function is None:
                continue
            if any(function is caller for caller in callers):
                chain = " -> ".join(read_text(caller.name) for caller in (*callers, function))
                raise InvalidError("recursive-function", f"a function may not call itself: {chain}")
            if id(function) not in self._sizes:
                self._sizes[id(function)] = self._count_nodes(function.node, (*callers, function), depth + 1)
            total += self._sizes[id(function)]
        return total


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError("nesting-limit", f"the model nests graphs and function calls more than {MAX_NESTING} deep")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError("node-limit", f"with its functions inlined, the model has more than {MAX_NODES:,} nodes")
