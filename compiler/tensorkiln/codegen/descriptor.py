"""The object file that describes a model to the C runtime: `tk_description` of `runtime/c/runtime.h`."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence

from llvmlite import binding

from tensorkiln.codegen.program import Program
from tensorkiln.ir.types import DTYPE_FROM_NUMPY_NAME, STRING
from tensorkiln.runtime.abi import MARKER
from tensorkiln.runtime.signature import Signature, ValueType, flatten
from tensorkiln.targets.target import Target

WEIGHTS_SYMBOL, WEIGHTS_SECTION = "tk_weights_blob", ".weights"
_ANY_SIZE, _FIRST_NAMED_SIZE = -1, -2
_ONNX_TYPES = {name: dtype.onnx for name, dtype in DTYPE_FROM_NUMPY_NAME.items()} | {"string": STRING.onnx}
_ROW = "{ ptr, i32, i32 }"
_PORT = "{ ptr, ptr, i32, i32 }"


def complete_signature(signature: Signature) -> Signature:
    """The signature as a library publishes it: each tensor also has its type's number in the C ABI."""
    completed = copy.deepcopy(signature)
    for _, tensor in flatten(completed["inputs"] + completed["outputs"]):
        tensor["onnx_type"] = _ONNX_TYPES[tensor["dtype"]]
    return completed


def describe_model(program: Program, weights_digest: str) -> bytes:
    signature, target = complete_signature(program.signature), program.target
    inputs, outputs = flatten(signature["inputs"]), flatten(signature["outputs"])
    first_axes: dict[str, tuple[int, int]] = {}
    for index, (_, tensor) in enumerate(inputs):
        for axis, size in enumerate(tensor["shape"]):
            if isinstance(size, str):
                first_axes.setdefault(size, (index, axis))
    codes = {size: _FIRST_NAMED_SIZE - position for position, size in enumerate(first_axes)}
    features = {feature: program.platform.features[feature] for feature in target.enabled_features}

    module = _Constants()
    fields = [
        module.text(MARKER.decode() + program.name),
        module.text(json.dumps(signature)),
        module.text(target.cpu),
        module.array(_PORT, [_port(module, *port, codes) for port in inputs]),
        module.array(_PORT, [_port(module, *port, {}) for port in outputs]),
        module.array(_ROW, [_row(module, size, *place) for size, place in first_axes.items()]),
        module.array(_ROW, [_row(module, key, feature.word, feature.bit) for key, feature in features.items()]),
        _weights_address(module, program),
        module.text(weights_digest),
        f"i64 {program.weights_bytes}",
        *(f"i32 {len(table)}" for table in (inputs, outputs, features)),
    ]
    types = ", ".join(field.split()[0] for field in fields)
    module.lines.append(f"@tk_model = hidden constant {{ {types} }} {{ {', '.join(fields)} }}, align 8")
    return module.emit(target)


class _Constants:
    """A module of constants in LLVM's text. Each method returns a typed pointer to what it defined."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def text(self, text: str) -> str:
        content = text.encode(errors="replace") + b"\0"
        escaped = "\\" + content.hex("\\")
        return self._define(f'[{len(content)} x i8] c"{escaped}"')

    def array(self, element_type: str, elements: Sequence[object]) -> str:
        listed = ", ".join(f"{element_type} {element}" for element in elements)
        return self._define(f"[{len(elements)} x {element_type}] [{listed}], align 8")

    def _define(self, initializer: str) -> str:
        self.lines.append(f"@c{len(self.lines)} = private constant {initializer}")
        return f"ptr @c{len(self.lines) - 1}"

    def emit(self, target: Target) -> bytes:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        llvm_target = binding.Target.from_triple(target.triple)
        with (
            binding.create_context() as context,
            llvm_target.create_target_machine(target.cpu, target.features, 0, "pic", "small") as machine,
        ):
            header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"'
            with binding.parse_assembly("\n".join([header, *self.lines]), context) as module:
                return bytes(machine.emit_object(module))


def _port(module: _Constants, name: str, tensor: ValueType, codes: dict[str, int]) -> str:
    shape = [size if isinstance(size, int) else codes.get(size, _ANY_SIZE) for size in tensor["shape"]]
    return f"{{ {module.text(name)}, {module.array('i64', shape)}, i32 {len(shape)}, i32 {tensor['onnx_type']} }}"


def _row(module: _Constants, name: str, first: int, second: int) -> str:
    return f"{{ {module.text(name)}, i32 {first}, i32 {second} }}"


def _weights_address(module: _Constants, program: Program) -> str:
    """The linking step supplies the bytes, which would take LLVM far too long."""
    if program.has_weights_file:
        return "ptr null"
    if program.platform.object_format == "elf":
        module.lines.append(f'@{WEIGHTS_SYMBOL} = hidden constant [0 x i8] [], section "{WEIGHTS_SECTION}", align 64')
    else:
        module.lines.append(f"@{WEIGHTS_SYMBOL} = external hidden constant i8")
    return f"ptr @{WEIGHTS_SYMBOL}"
