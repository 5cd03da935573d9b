"""Tells the verifier about the tensor-level operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.definitions import define
from tensorkiln.ir.dialects.rules import attribute, check_counts, check_type, check_types
from tensorkiln.ir.dims import Expr
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives import tk
from tensorkiln.primitives.definitions import RULES, expect, result_type
from tensorkiln.primitives.evaluator import specialise


def _tensor_types(values: Sequence[Value]) -> list[TensorType]:
    types = [value.type for value in values if isinstance(value.type, TensorType)]
    expect(len(types) == len(values), "takes and gives only tensors")
    return types


def own_attributes(operation: Operation) -> dict[str, Any]:
    """The attributes of a primitive's definition, without the notes that passes add."""
    return {name: value for name, value in operation.attributes.items() if not name.startswith("tk.")}


def verify_primitive(operation: Operation) -> None:
    check_counts(operation, None, 1)
    *operands, result = _tensor_types([*operation.operands, operation.result])
    try:
        expected = result_type(operation.name, operands, own_attributes(operation), result)
    except (TypeError, IndexError, AssertionError, AttributeError) as error:
        # A rule's parameters are its definition: it cannot be called with any other operands or attributes.
        raise InvalidError("invalid-primitive", "has the wrong operands or attributes") from error
    check_type("the result", result, expected)


def _verify_fused(operation: Operation) -> None:
    check_counts(operation, None, None, regions=1)
    expect(len(operation.blocks()) == 1, "must have one block")
    check_types("the block's arguments", operation.body.arguments, _tensor_types(operation.operands))
    check_types("the yielded values", operation.body.terminator.operands, _tensor_types(operation.results))


def _verify_flow(operation: Operation, regions: int, *attributes: str) -> None:
    check_counts(operation, None, None, regions)
    expect(len(operation.blocks()) == regions, "must have one block in each region")
    attribute(operation, "binds", tuple, "a list of symbols")
    expect(all(isinstance(operation.attributes.get(name), int | Expr) for name in attributes), "lacks a size attribute")
    # Sizes may differ between the ways through. The element types may not.
    results = [type.dtype for type in _tensor_types(operation.results)]
    for block in operation.blocks():
        expect([type.dtype for type in _tensor_types(block.terminator.operands)] == results, "must yield its results")
        expect(len(block.arguments) == len(operation.operands), "must have a block argument for each operand")


def _verify_tiles(operation: Operation) -> None:
    check_counts(operation, 1, 1, regions=1)
    expect(len(operation.blocks()) == 1 and not operation.body.arguments, "must have one block, without arguments")
    expect(all(isinstance(operation.attributes.get(name), int | Expr) for name in ("tasks", "task")), "lacks its tasks")
    check_types("the yielded value", operation.body.terminator.operands, _tensor_types(operation.operands))
    check_type("the result", operation.result.type, operation.operands[0].type)


def _verify_layers(operation: Operation) -> None:
    assert isinstance(operation, tk.Layers)
    check_counts(operation, None, None, regions=1)
    expect(len(operation.blocks()) == 1, "must have one block")
    count, carried = (attribute(operation, name, int, "a number") for name in ("count", "carried"))
    arguments, yielded = _tensor_types(operation.body.arguments), _tensor_types(operation.body.terminator.operands)
    expect(count > 0 and 0 <= carried <= len(yielded), "must have a layer, and yield what it carries")
    expect(arguments[:carried] == yielded[:carried], "must carry the same types from layer to layer")
    listed = (operation.own_sizes, operation.layer_sizes)
    expect(all(isinstance(each, tuple) for each in listed), "must list its sizes")
    lengths = [len(sizes) if isinstance(sizes, tuple) else 0 for sizes in operation.layer_sizes]
    expect(lengths == [count] * len(operation.own_sizes), "must have each of its own sizes for every layer")
    for what, values, types in (("operands", operation.operands, arguments), ("results", operation.results, yielded)):
        expect(len(values) == carried + (len(types) - carried) * count, f"has the wrong number of {what}")
        varying = (specialise(type, operation.sizes_in(layer)) for type in types[carried:] for layer in range(count))
        check_types(f"the {what}", values, [*types[:carried], *varying])
    counts = {len(inner.each) for inner in operation.walk() if isinstance(inner, tk.LayerConstant)}
    expect(counts <= {count}, "must have each of its constants for every layer")


def _verify_kernel(operation: Operation) -> None:
    check_counts(operation, None, None, regions=1)
    count = len(_tensor_types([*operation.operands, *operation.results]))
    count += 1 + len(attribute(operation, "sizes", tuple, "a list of symbols"))
    expect([len(block.arguments) for block in operation.blocks()] == [count], "has the wrong block arguments")


def _verify_bind(operation: Operation) -> None:
    check_counts(operation, 1, 0)
    count = len(attribute(operation, "binds", tuple, "a list of symbols"))
    expect(_tensor_types(operation.operands)[0].count == count, "must bind a symbol for each element")


def _verify_fact(operation: Operation, size: str, listing: str) -> None:
    check_counts(operation, 0, 0)
    attribute(operation, listing, tuple, "a list")
    expect(isinstance(operation.attributes.get(size), int | Expr), f"requires the attribute '{size}'")


def _verify_output_rank(operation: Operation) -> None:
    check_counts(operation, 0, 0)
    attribute(operation, "output", int, "an output's position")
    expect(isinstance(operation.attributes.get("rank"), int | Expr), "requires the attribute 'rank'")


for _name in RULES:
    define(_name, verify_primitive)
define("tk.fused", _verify_fused, isolated=True)
define("tk.kernel", _verify_kernel, isolated=True)
define("tk.if", lambda operation: _verify_flow(operation, 2, "condition"))
define("tk.loop", lambda operation: _verify_flow(operation, 1, "trips", "trip"))
define("tk.layers", _verify_layers)
define("tk.tiles", _verify_tiles)
define("tk.yield", terminator=True)
define("tk.bind", _verify_bind)
define("tk.define", lambda operation: _verify_fact(operation, "value", "binds"))
define("tk.require", lambda operation: _verify_fact(operation, "condition", "message"))
define("tk.output_rank", _verify_output_rank)
