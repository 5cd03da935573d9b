"""A standard `onnx.backend` module. Each function also takes `flags`, as `compile` does, and `threads`."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from tensorkiln.building.python_api import compile
from tensorkiln.runtime.model import Model, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _CompiledModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes a dict, a list, or a single input's array. The result can be indexed by position or by name."""
        return self._outputs(*self._model.run([inputs] if isinstance(inputs, np.ndarray) else inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0].upper() == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    return supports_device(device)


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, flags: Sequence[str] = (), threads: int | None = None, **_: Any
) -> BackendRep:
    if not supports_device(device):
        raise ValueError(f"Tensorkiln compiles for the device CPU, not {device}")
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        library = Path(folder) / "model.so"
        compile(model, library, flags)
        return _CompiledModel(load(library, threads))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Mapping[str, Any] | Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node on tensors. The compiler infers the outputs' types, so `outputs_info` is not needed."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    opset = helper.make_opsetid(node.domain, opset_version or newest.get(node.domain, 1))
    model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
    return run_model(model, arrays, device, **options)
