"""Plants a fault in the compiler for as long as a `with` block lasts. Forked children inherit it."""

import functools
from dataclasses import replace
from unittest import mock

from tensorkiln import pipeline
from tensorkiln.ir.operations import Operation
from tensorkiln.operators.registry import all_operators
from tensorkiln.primitives import tk
from tensorkiln.primitives.elementwise import ELEMENTWISE
from tensorkiln.rewriting.walk import rewrite


def in_operator(name, spoil=lambda result: result * 1.25, when=lambda *operands: True):
    """Passes the operator's result through `spoil`, if its operands suit `when`."""

    def spoilt(function):
        @functools.wraps(function)
        def lower(*operands, **attributes):
            result = function(*operands, **attributes)
            return spoil(result) if when(*operands) else result

        return lower

    versions = [replace(version, function=spoilt(version.function)) for version in all_operators()["", name]]
    return mock.patch.dict(all_operators(), {("", name): versions})


def in_pass(name, rule):
    """Has the pass end with one more rewrite: `rule(operation, operands)` gives a replacement or None."""
    passes = [
        replace(
            step,
            run=lambda module, context, run=step.run: rewrite(run(module, context), tk.Primitive, rule),
            acts_on=(Operation,),
        )
        if step.name == name
        else step
        for step in pipeline.PASSES
    ]
    assert passes != list(pipeline.PASSES), f"there is no pass {name}"
    return mock.patch.object(pipeline, "PASSES", tuple(passes))


def in_kernels(primitive, spoil=lambda register: register * 1.25):
    """Changes the machine code of an elementwise primitive, and leaves its value in NumPy right."""
    row = ELEMENTWISE[primitive]
    return mock.patch.dict(ELEMENTWISE, {primitive: replace(row, emit=lambda *registers: spoil(row.emit(*registers)))})
