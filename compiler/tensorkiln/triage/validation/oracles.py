"""Other implementations, to say what is right. None is always right, nor runs every model."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import ModelProto

from tensorkiln import own_process
from tensorkiln.data.values import Datum
from tensorkiln.driver.children import Death, call_in_child
from tensorkiln.frontends.onnx.export import export_model
from tensorkiln.ir.dialects.pytorch import holds_pytorch
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import DType
from tensorkiln.triage.validation.rounding import Rounding, round_rows
from tensorkiln.triage.validation.widening import bodies, widen_model, widen_value

# ONNX, a PyTorch program, or a function on tensors.
Model: TypeAlias = Path | ModelProto | Operation
Run = Callable[[Sequence[Datum]], Sequence[Datum]]

_TIMEOUT_SECONDS = 300
_F32_ACCURACY = 1
HOW_TO_INSTALL = "run pip install '.[onnxruntime]' in a clone of Tensorkiln, or pip install onnxruntime"


class OracleError(Exception):
    """The oracle cannot run this model on these inputs."""


@dataclass(frozen=True)
class Oracle:
    """`drive` gets the outputs out of a function that runs the model once."""

    name: str
    module: str
    evaluate: Callable[[Any, Sequence[Datum], Rounding | None], Sequence[Datum]]
    rounding: Rounding | None = None
    drive: Callable[[Run, Sequence[Datum]], Sequence[Datum]] = operator.call

    def run(self, model: Model, inputs: Sequence[Datum]) -> list[Datum]:
        """The outputs, computed in this process."""
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            outputs = self.drive(lambda given: self.evaluate(model, given, self.rounding), inputs)
            return [_normalise(output) for output in outputs]

    def consult(self, model: Model, inputs: Sequence[Datum]) -> list[Datum]:
        """The outputs, computed in a child process, since an oracle may abort on an odd model."""
        if own_process.is_claimed():
            import_module(self.module)  # Once here, and not in every child.
        outputs = call_in_child(partial(self.run, model, inputs), timeout=_TIMEOUT_SECONDS)
        if isinstance(outputs, Death):
            reason = outputs.message.partition("\n")[0] if outputs.trace else outputs.code.replace("-", " ")
            raise OracleError(f"{self.name} cannot run it: {reason[:300]}")
        return outputs

    def widened(self, wide: DType) -> Oracle:
        """This oracle, computing in `wide` wherever the model has a narrower float."""

        def evaluate(model: Path | ModelProto, inputs: Sequence[Datum], rounding: Rounding | None) -> Sequence[Datum]:
            proto = onnx.load(model, format="protobuf") if isinstance(model, Path) else deepcopy(model)
            widen_model(proto, wide)
            return self.evaluate(proto, widen_value(list(inputs), wide), rounding)

        return replace(self, name=f"{self.name} in {wide}", evaluate=evaluate)


def _run_onnxruntime(model: Path | ModelProto, inputs: Sequence[Datum], rounding: Rounding | None) -> Sequence[Datum]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its fusions have faults of their own, such as the saturation of 8-bit products on AVX2.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = (
        onnx.load(model, format="protobuf", load_external_data=False) if isinstance(model, Path) else deepcopy(model)
    )
    is_changed = _set_full_accuracy(proto, rounding)
    source = str(model) if isinstance(model, Path) and not is_changed else proto.SerializeToString()
    if isinstance(model, Path) and is_changed:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.parent))
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [input.name for input in session.get_inputs()]
    feeds = dict(zip(names, inputs, strict=True))
    outputs: Sequence[Datum] = session.run(None, feeds)
    nodes = (node for body in bodies(proto) for node in body.node)
    slides = any(each.name == "sliding_window_cache" and each.i for node in nodes for each in node.attribute)
    return _run_into_zeros(session, feeds, outputs) if slides else outputs


def _run_into_zeros(session: Any, feeds: dict[str, Datum], like: Sequence[Datum]) -> Sequence[Datum]:
    """ONNX Runtime never writes the room that a sliding cache has freed."""
    import onnxruntime

    binding, outputs = session.io_binding(), list(map(np.zeros_like, like))
    for name, given in feeds.items():
        binding.bind_cpu_input(name, given)
    for port, zeros in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
    session.run_with_iobinding(binding)
    return outputs


def _set_full_accuracy(proto: ModelProto, rounding: Rounding | None) -> bool:
    """MatMulNBits' `accuracy_level` allows a coarser product. It gets only the `rounding` that is spelled out."""
    if rounding is not None:
        round_rows(proto, rounding)
    nodes = (node for body in bodies(proto) for node in body.node if node.op_type == "MatMulNBits")
    levels = [attribute for node in nodes for attribute in node.attribute if attribute.name == "accuracy_level"]
    for level in levels:
        level.i = _F32_ACCURACY
    return bool(levels)


def _run_reference(model: Path | ModelProto, inputs: Sequence[Datum], _: Rounding | None) -> Sequence[Datum]:
    """It has no MatMulNBits."""
    from onnx.reference import ReferenceEvaluator

    proto = onnx.load(model, format="protobuf") if isinstance(model, Path) else model
    constants = {tensor.name for tensor in proto.graph.initializer}
    names = [input.name for input in proto.graph.input if input.name not in constants]
    return list(ReferenceEvaluator(proto).run(None, dict(zip(names, inputs, strict=True))))


def _run_tensor_reference(
    model: Operation, inputs: Sequence[Datum], _: Rounding | None, wide: DType | None = None
) -> Sequence[Datum]:
    from tensorkiln.triage.validation.reference.evaluator import evaluate_function

    return evaluate_function(model, inputs, wide)


class _ModuleOracle(Oracle):
    """It evaluates our own IR, and widens as it goes."""

    def widened(self, wide: DType) -> Oracle:
        evaluate: Callable[..., Sequence[Datum]] = self.evaluate
        return replace(self, name=f"{self.name} in {wide}", evaluate=partial(evaluate, wide=wide))


def _run_pytorch(
    module: Operation, inputs: Sequence[Datum], rounding: Rounding | None, wide: DType | None = None
) -> Sequence[Datum]:
    from tensorkiln.triage.validation.pytorch_oracle import run_in_pytorch

    return run_in_pytorch(module, inputs, wide)


PYTORCH = _ModuleOracle("PyTorch", "torch", _run_pytorch)
TENSOR_REFERENCE = _ModuleOracle("the linalg reference", "numpy", _run_tensor_reference)
ONNX_RUNTIME = Oracle("ONNX Runtime", "onnxruntime", _run_onnxruntime)
REFERENCE = Oracle("onnx.reference", "onnx.reference", _run_reference)


def installed_oracles(model: Model) -> list[Oracle]:
    """Those that take it, the quicker first."""
    oracles = (PYTORCH,) if isinstance(model, Operation) else (ONNX_RUNTIME, REFERENCE)
    return [oracle for oracle in oracles if find_spec(oracle.module)]


def for_oracles(module: Operation) -> ModelProto | Operation:
    return module if holds_pytorch(module) else export_model(module)


def _normalise(value: Datum) -> Datum:
    if isinstance(value, list | tuple):
        return [_normalise(element) for element in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array
