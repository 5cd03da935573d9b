"""Tensors become memory and loops: a function for each kernel, and `tk_main`, which calls them in order."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tensorkiln.diagnostics.placing import placing
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Block, Operation, Region, entry_function, make_function, make_module
from tensorkiln.ir.types import INDEX, FunctionType
from tensorkiln.kernels.calls import ARENA_SLOT, Caller
from tensorkiln.kernels.flow import write_flow
from tensorkiln.kernels.library import Library
from tensorkiln.kernels.profiling import Profiler
from tensorkiln.loops.builder import Builder
from tensorkiln.primitives import tk
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import TargetContext

MAIN = "tk_main"


def generate(module: Operation, context: TargetContext) -> Operation:
    source, library, body = entry_function(module), Library(context.target, context.on_kernel), Block()
    profiler = Profiler() if context.flags.profile else None
    _write_main(Caller(Builder(body, source.location), library, write_flow, profiler), source)
    functions = [*library.functions, make_function(MAIN, body, source.location)]
    generated = make_module([*declare_callees(functions), *functions], module.location, module.attributes)
    tk.ENTRY.put(generated, MAIN)
    if profiler is not None:
        tk.SIGNATURE.put(generated, json.dumps(json.loads(tk.SIGNATURE.of(module)) | {"kernels": profiler.kernels}))
    return generated


def _write_main(caller: Caller, source: Operation) -> None:
    build = caller.build
    caller.prepare(caller.ask("tk_reserve", ARENA_SLOT, tk.ARENA_BYTES.of(source)), source.body.terminator.operands)
    bound: set[str] = set()
    for position, argument in enumerate(source.body.arguments):
        caller.hold(argument, caller.ask("tk_input", position))
        for axis, size in enumerate(tensor_type(argument).shape):
            if (name := dims.symbol_name(size)) is not None and name not in bound:
                bound.add(name)
                build.bind(name, build.call_for(INDEX, "tk_input_size", position, axis))
    with placing(build):
        caller.write_block(source.body)
    caller.deliver()
    build.emit("func.return", [])
    assert not build.captured, f"nothing binds {build.captured}"


def declare_callees(functions: Sequence[Operation]) -> list[Operation]:
    """Declarations for the functions of the C runtime that are called."""
    defined = {function.attributes["sym_name"] for function in functions}
    declarations = {}
    for call in (operation for function in functions for operation in function.walk() if operation.name == "func.call"):
        name = call.attributes["callee"].name
        if name not in defined and name not in declarations:
            type = FunctionType(tuple(x.type for x in call.operands), tuple(x.type for x in call.results))
            attributes = {"sym_name": name, "function_type": type, "sym_visibility": "private"}
            declarations[name] = Operation("func.func", (), (), call.location, attributes, [Region()])
    return list(declarations.values())
