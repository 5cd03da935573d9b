"""Inputs that have a default, which ONNX writes as an initializer of the same name."""

from __future__ import annotations

from collections.abc import Collection

from onnx import GraphProto

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.onnx.types import read_text, read_type
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Block
from tensorkiln.ir.types import DeclaredTensorType

_MOST_LISTED = 8


def inputs_with_defaults(graph: GraphProto) -> list[str]:
    names = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    return list(dict.fromkeys(read_text(input.name) for input in graph.input if input.name in names))


def no_default(name: str, candidates: list[str]) -> InvalidError:
    listed = ", ".join(f"'{each}'" for each in candidates[:_MOST_LISTED]) + ", ..." * (len(candidates) > _MOST_LISTED)
    return InvalidError(
        "bad-overridable",
        f"--overridable names '{name}', but the inputs that have a default are: {listed or 'none'}",
        help="such an input is listed among both the inputs and the initializers of an ONNX graph",
    )


def make_overridable(graph: GraphProto, body: Block, names: Collection[str]) -> tuple[Elements, ...]:
    """Turns these constants of the graph's `body` into its last arguments, in their order. Gives their defaults."""
    candidates = inputs_with_defaults(graph)
    if unknown := sorted(set(names).difference(candidates)):
        raise no_default(unknown[0], candidates)
    declared = {read_text(input.name): read_type(input.type) for input in graph.input}
    constants = {each.result.name: each for each in reversed(body.operations) if each.name == "onnx.Constant"}
    chosen = [constants[name] for name in candidates if name in names]
    for constant in chosen:
        argument, name = constant.result, str(constant.result.name)
        assert isinstance(argument.type, DeclaredTensorType)
        argument.type, argument.producer = _input_type(name, declared[name], argument.type), None
        body.arguments.append(argument)
    gone = set(chosen)
    body.operations[:] = [operation for operation in body.operations if operation not in gone]
    return tuple(constant.attributes["value"] for constant in chosen)


def _input_type(name: str, declared: object, default: DeclaredTensorType) -> DeclaredTensorType:
    """Without a declared shape, any sizes will do in the default's rank."""
    assert default.shape is not None
    stated = declared if isinstance(declared, DeclaredTensorType) else DeclaredTensorType(None, None)
    shape = (None,) * len(default.shape) if stated.shape is None else stated.shape
    sizes_fit = all(not isinstance(size, int) or size == own for size, own in zip(shape, default.shape, strict=False))
    if stated.dtype not in (None, default.dtype) or len(shape) != len(default.shape) or not sizes_fit:
        message = (
            f"the input '{name}' is declared as {stated.dtype} {list(shape)}, "
            f"but its default is {default.dtype} {list(default.shape)}"
        )
        raise InvalidError("bad-overridable", message, help="correct the declaration")
    return DeclaredTensorType(default.dtype, shape)
