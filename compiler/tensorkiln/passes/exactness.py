"""The numerical contract: which values a rewrite may round differently from the formula as written.

It goes by what consumes a value. A comparison, a rounding or the edge of a domain makes much of a last bit, and a
product with trained weights drowns it in its own rounding.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import IntEnum

import numpy as np

from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.passes.edges import Edges
from tensorkiln.primitives import views


class Need(IntEnum):
    """How much of a value's last bits can be seen."""

    # Every way from it leads through a product.
    HIDDEN = 0
    # It reaches an output, or a quantisation that does.
    SHOWN = 1
    # It reaches a comparison, a rounding, a cast to an integer or the edge of a domain.
    EXACT = 2


Needs = Mapping[Value, Need]

_PRODUCTS = ("tk.matmul", "tk.conv")
_HIDING = ("tk.contract", "tk.transform", "tk.loose")
# So many of a product's weights tell whether they were trained.
_SAMPLE = 4096
# Masks, stencils and permutations have weights that are multiples of its reciprocal.
_FINEST_WRITTEN = 256


def needs_of(module: Operation) -> Needs:
    body = entry_function(module).body
    operations = list(body.walk())
    edges, carried = Edges(operations), dict(_carried_values(operations))
    pending = [(output, Need.SHOWN) for output in body.terminator.operands]
    pending += [(value, Need.EXACT) for operation in operations for value in edges.met_by(operation)]
    needs: dict[Value, Need] = defaultdict(lambda: Need.HIDDEN)
    while pending:
        value, need = pending.pop()
        if needs[value] < need:
            needs[value] = need
            is_quantised = value.producer is not None and value.producer.name == "tk.quantise"
            sources = carried[value] if value in carried else _sources(value)
            pending += [(source, Need.SHOWN if is_quantised else need) for source in sources]
    return needs


def _carried_values(operations: list[Operation]) -> Iterator[tuple[Value, list[Value]]]:
    """Each result or argument of a region, with the values that it may stand for."""
    for operation in (each for each in operations if each.name in ("tk.if", "tk.loop", "tk.tiles")):
        for position, result in enumerate(operation.results):
            sources = [block.terminator.operands[position] for block in operation.blocks()]
            sources += operation.operands[position : position + 1]
            yield result, sources
            if operation.name == "tk.loop":
                yield operation.body.arguments[position], sources


def _sources(value: Value) -> list[Value]:
    """The values whose last bits show in this one."""
    producer = value.producer
    if producer is None or producer.name in _HIDING:
        return []
    if producer.name in _PRODUCTS and not any(map(_is_written_by_hand, producer.operands)):
        return []
    return producer.operands


def _is_written_by_hand(weights: Value) -> bool:
    """A box filter keeps zeros, and an identity keeps everything. Only weights of both signs and many digits hide."""
    source = views.beneath(weights)[0].producer
    if source is not None and source.name == "tk.cast":
        source = views.beneath(source.operands[0])[0].producer
    if source is None or source.name != "tk.constant" or not source.attributes["value"].type.dtype.is_float:
        return False
    sample = source.attributes["value"].read().flat[:_SAMPLE].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return bool((sample >= 0).all() or (sample <= 0).all() or not (sample * _FINEST_WRITTEN % 1).any())
