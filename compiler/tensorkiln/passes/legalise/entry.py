"""`tk_main` and the signature. A scalar is a tensor of rank 0, and a vector one of rank 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.flags import Flags
from tensorkiln.frontends.mlir.program import boundary_names, name_of
from tensorkiln.ir.operations import Block, Operation, Value, make_function
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.types import BOOL, INDEX, MemRefType, Type, VectorType, element_of
from tensorkiln.loops.memory import Position
from tensorkiln.passes.generate import MAIN
from tensorkiln.passes.legalise import storage
from tensorkiln.passes.legalise.control import call
from tensorkiln.passes.legalise.memory import flatten, load, store
from tensorkiln.passes.legalise.plan import Plan
from tensorkiln.passes.legalise.rewriter import Memory, Rewriter

_Shape = Sequence[int | None]


def write_main(entry: Operation, plan: Plan, flags: Flags) -> tuple[Operation, dict[str, Any]]:
    """A function that returns nothing gives, as its outputs, the memref arguments that it writes to."""
    arguments, results = entry.body.arguments, entry.body.terminator.operands
    input_names, output_names = boundary_names(entry)
    inputs = dict(zip(input_names, arguments, strict=True))
    outputs = list(zip(output_names, results, strict=True)) or [
        (name, argument) for name, argument in inputs.items() if argument in plan.aliasing.written
    ]
    shapes = _input_shapes(inputs, flags)
    signature = {
        "inputs": [_describe(plan, name, value.type, shapes[name]) for name, value in inputs.items()],
        "outputs": [_describe(plan, name, value.type, _shape_of(value.type)) for name, value in outputs],
    }
    body = Block()
    out = Rewriter(body, entry.location, plan)
    storage.start_run(out)
    passed = [part for position, argument in enumerate(arguments) for part in _read_input(out, position, argument)]
    out.bind(arguments, passed)
    out.bind(results, call(out, name_of(entry), passed))
    for position, (_, value) in enumerate(outputs):
        _write_output(out, position, value)
    out.build.emit("func.return", [])
    return make_function(MAIN, body, entry.location), signature


def _shape_of(type: Type) -> _Shape:
    return type.shape if isinstance(type, MemRefType | VectorType) else ()


def _input_shapes(inputs: dict[str, Value], flags: Flags) -> dict[str, _Shape]:
    shapes = {name: _shape_of(value.type) for name, value in inputs.items()}
    for name, given in flags.input_shape.items():
        pairs = list(zip(shapes.get(name, ()), given, strict=False))
        fits = name in shapes and len(given) == len(shapes[name])
        if not fits or any(None not in pair and pair[0] != pair[1] for pair in pairs):
            known = ", ".join(f"'{name}': {format_type(value.type)}" for name, value in inputs.items())
            raise InvalidError("bad-input-shape", f"--input-shape for '{name}' does not suit the inputs ({known})")
        shapes[name] = [fixed if stated is None else stated for stated, fixed in pairs]
    return shapes


def _describe(plan: Plan, name: str, type: Type, shape: _Shape) -> dict[str, Any]:
    dtype = element_of(type)
    if dtype is not BOOL and dtype.bits not in (8, 16, 32, 64, 128):
        raise UnsupportedError("unsupported-type", f"'{name}' cannot be passed: no tensor has elements of '{dtype}'")
    numpy = (plan.scalar(dtype) if dtype.is_float else dtype).numpy
    return {"name": name, "type": {"kind": "tensor", "dtype": numpy.name, "shape": list(shape)}}


def _read_input(out: Rewriter, position: int, argument: Value) -> list[Value]:
    type, dtype = argument.type, element_of(argument.type)
    sizes: list[Position] = [
        out.build.call_for(INDEX, "tk_input_size", position, axis) if size is None else size
        for axis, size in enumerate(_shape_of(type))
    ]
    memory = Memory(storage.runtime_memory(out, "tk_input", dtype, position), sizes, dtype)
    if not isinstance(type, MemRefType):
        return [load(out, memory, out.position(0), type)]
    # The caller's arrays are only ever read.
    if argument in out.plan.aliasing.written:
        original, memory = memory, storage.fresh_memory(out, dtype, sizes)
        storage.copy(out, original, memory)
    return flatten(out, memory, type)


def _write_output(out: Rewriter, position: int, value: Value) -> None:
    dtype, source = element_of(value.type), out.memory(value) if isinstance(value.type, MemRefType) else None
    sizes = [size or 0 for size in _shape_of(value.type)] if source is None else source.sizes
    for axis, size in enumerate(sizes):
        out.build.call("tk_output_size", [position, axis, size])
    address = storage.runtime_memory(out, "tk_output", dtype, position, storage.bytes_of(out, dtype, sizes))
    target = Memory(address, sizes, dtype)
    if source is None:
        store(out, target, out.position(0), out[value])
    else:
        storage.copy(out, source, target)
