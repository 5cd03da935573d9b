"""The object file that describes a model to the C runtime: `tk_description` of `runtime/c/runtime.h`."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import binding

from tensorkiln.ir.types import DTYPE_FROM_NUMPY, STRING
from tensorkiln.platforms import find_platform
from tensorkiln.runtime.abi import MARKER
from tensorkiln.runtime.signature import Signature, ValueType, flatten
from tensorkiln.target import Target

WEIGHTS_SYMBOL = "tk_weights_blob"
_ANY_SIZE, _FIRST_NAMED_SIZE = -1, -2
_ONNX_TYPES = {dtype.name: scalar.onnx for dtype, scalar in DTYPE_FROM_NUMPY.items()} | {"string": STRING.onnx}
_ROW = "{ ptr, i32, i32 }"
_PORT = "{ ptr, ptr, i32, i32 }"


@dataclass(frozen=True)
class Weights:
    """With `content` they are in this object; with `digest`, in a file of their own; else at WEIGHTS_SYMBOL."""

    size: int
    content: bytes | None = None
    digest: str | None = None


def complete_signature(signature: Signature) -> Signature:
    """The signature as a library publishes it: each tensor also has its type's number in the C ABI."""
    completed = copy.deepcopy(signature)
    for _, tensor in flatten(completed["inputs"] + completed["outputs"]):
        tensor["onnx_type"] = _ONNX_TYPES[tensor["dtype"]]
    return completed


def describe_model(name: str, signature: Signature, weights: Weights, target: Target) -> bytes:
    signature = complete_signature(signature)
    inputs, outputs = flatten(signature["inputs"]), flatten(signature["outputs"])
    first_axes: dict[str, tuple[int, int]] = {}
    for index, (_, tensor) in enumerate(inputs):
        for axis, size in enumerate(tensor["shape"]):
            if isinstance(size, str):
                first_axes.setdefault(size, (index, axis))
    codes = {size: _FIRST_NAMED_SIZE - position for position, size in enumerate(first_axes)}
    features = {feature: find_platform(target.triple).features[feature] for feature in target.enabled_features}

    module = _Constants()
    fields = [
        module.text(MARKER.decode() + name),
        module.text(json.dumps(signature)),
        module.text(target.cpu),
        module.array(_PORT, [_port(module, *port, codes) for port in inputs]),
        module.array(_PORT, [_port(module, *port, {}) for port in outputs]),
        module.array(_ROW, [_row(module, size, *place) for size, place in first_axes.items()]),
        module.array(_ROW, [_row(module, key, feature.word, feature.bit) for key, feature in features.items()]),
        _weights_address(module, weights),
        module.text(weights.digest or ""),
        f"i64 {weights.size}",
        *(f"i32 {len(table)}" for table in (inputs, outputs, features)),
    ]
    types = ", ".join(field.split()[0] for field in fields)
    module.lines.append(f"@tk_model = hidden constant {{ {types} }} {{ {', '.join(fields)} }}, align 8")
    return module.emit(target)


class _Constants:
    """A module of constants in LLVM's text. Each method returns a typed pointer to what it defined."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def data(self, content: bytes, alignment: int = 1) -> str:
        escaped = "\\" + (content + b"\0").hex("\\")
        return self._define(f'[{len(content) + 1} x i8] c"{escaped}", align {alignment}')

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace"))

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
            llvm_target.create_target_machine(opt=0, reloc="pic", codemodel="small") as machine,
        ):
            header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"'
            with binding.parse_assembly("\n".join([header, *self.lines]), context) as module:
                return bytes(machine.emit_object(module))


def _port(module: _Constants, name: str, tensor: ValueType, codes: dict[str, int]) -> str:
    shape = [size if isinstance(size, int) else codes.get(size, _ANY_SIZE) for size in tensor["shape"]]
    return f"{{ {module.text(name)}, {module.array('i64', shape)}, i32 {len(shape)}, i32 {tensor['onnx_type']} }}"


def _row(module: _Constants, name: str, first: int, second: int) -> str:
    return f"{{ {module.text(name)}, i32 {first}, i32 {second} }}"


def _weights_address(module: _Constants, weights: Weights) -> str:
    if weights.digest is not None:
        return "ptr null"
    if weights.content is not None:
        return module.data(weights.content, alignment=64)
    module.lines.append(f"@{WEIGHTS_SYMBOL} = external hidden constant i8")
    return f"ptr @{WEIGHTS_SYMBOL}"
