"""Loop and Scan. Loops stay loops: a body is written once, whatever the number of trips."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, INT64, DeclaredTensorType, OptionalType, Type
from tensorkiln.operators.arguments import check_results
from tensorkiln.operators.registry import Fault, Lessons, Node, Subgraph, operator
from tensorkiln.operators.repetition import Trip, repeat
from tensorkiln.operators.structures.forms import placeholder
from tensorkiln.operators.structures.optionals import get_element
from tensorkiln.operators.structures.sequences import only_tensors, pack_ahead
from tensorkiln.operators.structures.values import OptionalValue
from tensorkiln.primitives import Tensor, as_size, constant, require, same_size

_ENDLESS = 2**63 - 1


@operator("Loop", widens=False)
def loop_(
    limit: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Subgraph, node: Node
) -> list[Any]:
    """Carried values may change their sizes. Only the first trip may change a rank.

    With a trip count and no condition, the body's condition is ignored, as specified. With neither, it is obeyed.
    After no trips, a scan output has size 0 along each axis whose size only the body could tell.
    """
    check_results(body, "body", 1 + max(len(node.wanted), len(initial)))
    trips = _ENDLESS if limit is None else limit.dim()
    trips = trips if condition is None else dims.choose(condition.dim(), trips, 0)
    if dims.never_negative(-trips) and len(node.wanted) <= len(initial):
        return list(initial)
    arguments = body.argument_types
    last: list[Any] = []

    def step(trip: Dim, carried: list[Any]) -> Trip:
        counter, flag = _shaped(constant(trip, INT64), arguments[0]), _shaped(constant(True, BOOL), arguments[1])
        carried = [_optional_if(value, type) for value, type in zip(carried, arguments[2:], strict=True)]
        again, *results = body(counter, flag, *carried)
        if not isinstance(again, Tensor) or again.dtype is not BOOL:
            raise InvalidError("type-mismatch", "the first output of its body must be a tensor of bool")
        last[:] = results[: len(initial)]
        is_counted = limit is not None and condition is None
        return Trip(last, only_tensors(results[len(initial) :]), None if is_counted else again)

    if len(arguments) != 2 + len(initial):
        raise InvalidError("wrong-count", f"its body has {len(arguments)} inputs, and must have {2 + len(initial)}")
    pack_ahead([*initial, *body.captured])
    repeated = body.attempt(partial(repeat, trips, list(initial), step, body.lessons))
    if isinstance(repeated, Fault):
        return [*initial, *_never_run(repeated, trips, body.result_types[1 + len(initial) :])]
    final, stacked = repeated
    # A value that starts as an optional leaves as the body gives it.
    pairs = zip(final, last, strict=True)
    kept = [value if isinstance(given, OptionalValue) else get_element(value) for value, given in pairs]
    return [*kept, *stacked]


def _never_run(fault: Fault, trips: Dim, outputs: Sequence[Type]) -> list[Tensor]:
    """The scan outputs of a body that has a fault, in the runs that make no trip. Only their declarations tell."""
    declared = [type for type in outputs if isinstance(type, DeclaredTensorType) and type.dtype is not None]
    fault.unless(dims.at_most(trips, 0) if len(declared) == len(outputs) else 0)
    return [placeholder(replace(type, shape=(0, *(type.shape or ())))) for type in declared]


def _shaped(scalar: Tensor, declared: Type) -> Tensor:
    """Some exporters declare a body's counter and condition as lists of one."""
    return scalar.reshape([1]) if isinstance(declared, DeclaredTensorType) and declared.shape == (1,) else scalar


def _optional_if(value: Any, declared: Type) -> Any:
    return (
        OptionalValue(1, value)
        if isinstance(declared, OptionalType) and not isinstance(value, OptionalValue)
        else value
    )


def _per_scan(name: str, values: Sequence[int] | None, count: int) -> Sequence[int]:
    if values is not None and len(values) != count:
        raise InvalidError("bad-attribute", f"'{name}' has {len(values)} entries, and must have {count}")
    if name.endswith("directions") and not {0, 1}.issuperset(values or ()):
        raise InvalidError("bad-attribute", f"each entry of '{name}' must be 0 or 1")
    return values or (0,) * count


def _split_operands(
    operands: Sequence[Tensor], scanned: int, body: Subgraph, node: Node
) -> tuple[list[Tensor], list[Tensor]]:
    if not 1 <= scanned <= len(operands) or None in operands:
        raise InvalidError("wrong-count", f"num_scan_inputs is {scanned}, with {len(operands)} states and scan inputs")
    check_results(body, "body", max(len(node.wanted), len(operands) - scanned))
    pack_ahead(body.captured)
    return list(operands[:-scanned]), list(operands[-scanned:])


def _common_length(tensors: Sequence[Tensor], axis: int) -> Dim:
    length, *others = (x.shape[x.axis(axis)] for x in tensors)
    for other in others:
        length = same_size(length, other, "its inputs must run equally far, but have sizes ", length, " and ", other)
    return length


def _scan(
    body: Subgraph, states: list[Tensor], inputs: list[Tensor], reverses: Sequence[int], length: Dim
) -> tuple[list[Tensor], list[Tensor]]:
    def step(trip: Dim, carried: list[Any]) -> Trip:
        elements = [x.pick(0, length - 1 - trip if back else trip) for x, back in zip(inputs, reverses, strict=True)]
        results = only_tensors(body(*carried, *elements))
        return Trip(results[: len(states)], results[len(states) :])

    repeated = body.attempt(partial(repeat, length, states, step, body.lessons))
    if isinstance(repeated, Fault):
        return states, _never_run(repeated, length, body.result_types[len(states) :])
    return repeated


@operator("Scan", since=9, widens=False)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
    node: Node,
) -> list[Tensor]:
    states, inputs = _split_operands(operands, num_scan_inputs, body, node)
    axes = _per_scan("scan_input_axes", scan_input_axes, len(inputs))
    inputs = [x.move_axis(axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    reverses = _per_scan("scan_input_directions", scan_input_directions, len(inputs))
    results, outputs = _scan(body, states, inputs, reverses, _common_length(inputs, 0))
    axes = _per_scan("scan_output_axes", scan_output_axes, len(outputs))
    reverses = _per_scan("scan_output_directions", scan_output_directions, len(outputs))
    for y, axis, back in zip(outputs, axes, reverses, strict=True):
        results.append((y.slice(0, y.shape[0] - 1, y.shape[0], -1) if back else y).move_axis(0, axis))
    return results


@operator("Scan", since=8, widens=False)
def batched_scan(
    lengths: Tensor | None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
    node: Node,
) -> list[Tensor]:
    """Past the end of a shorter sequence, the scan outputs are zero."""
    states, inputs = _split_operands(operands, num_scan_inputs, body, node)
    reverses = _per_scan("directions", directions, len(inputs))
    batch, longest = _common_length(operands, 0), _common_length(inputs, 1)
    lengths = None if lengths is None else lengths.conform([batch], "sequence_lens")

    def step(row: Dim, _: list[Any]) -> Trip:
        length = longest if lengths is None else as_size(lengths.pick(0, row).dim(), "a sequence's length")
        require(dims.at_most(length, longest), "a sequence's length is ", length, ", but the inputs hold ", longest)
        final, outputs = _scan(
            body, [x.pick(0, row) for x in states], [x.pick(0, row) for x in inputs], reverses, length
        )
        padded = [y.pad([0] * y.rank, [longest - length, *[0] * (y.rank - 1)]) for y in outputs]
        return Trip([], [*final, *padded])

    return repeat(batch, [], step, Lessons())[1]
