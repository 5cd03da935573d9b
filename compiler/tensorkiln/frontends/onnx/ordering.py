"""Puts nodes in an order in which every value is made before it is read."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from onnx import GraphProto, NodeProto


def sort_nodes(nodes: Sequence[NodeProto], given: Container[str]) -> tuple[list[NodeProto], list[list[NodeProto]]]:
    """The nodes in order, and the cycles among them. Nodes that are in order already stay so.

    `given` are the names that the graph defines without a node. In a cycle, each node reads from the next.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            if name and name not in given:
                producers.setdefault(name, index)

    def needs(index: int) -> Iterator[int]:
        return (producers[name] for name in _reads(nodes[index]) if name in producers)

    order: list[NodeProto] = []
    cycles: list[list[NodeProto]] = []
    done: set[int] = set()
    for root in range(len(nodes)):
        # Depth first, without recursion: a reversed chain is as deep as the model is long.
        path = {} if root in done else {root: needs(root)}
        in_cycle = False
        while path:
            index, pending = path.popitem()
            need = next((need for need in pending if need not in done), None)
            if need is None:
                done.add(index)
                order.append(nodes[index])
                continue
            path[index] = pending
            if need not in path:
                path[need] = needs(need)
            elif not in_cycle:
                in_cycle, indices = True, list(path)
                cycles.append([nodes[member] for member in indices[indices.index(need) :]])
    return order, cycles


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _reads(node: NodeProto) -> list[str]:
    return [*node.input, *(name for graph in subgraphs(node) for name in _outer_reads(graph))]


def _outer_reads(graph: GraphProto) -> list[str]:
    own = {value.name for values in (graph.input, graph.initializer) for value in values}
    own.update(sparse.values.name for sparse in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    reads = [*(name for node in graph.node for name in _reads(node)), *(output.name for output in graph.output)]
    return [name for name in dict.fromkeys(reads) if name not in own]
