"""Other implementations of ONNX, to say what is right. Neither is always right, nor runs every model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto

from tensorkiln.triage.children import Death, call_in_child
from tensorkiln.triage.values import Datum

_TIMEOUT_SECONDS = 300

# ONNX Runtime reports on the models that it loads to its maker, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class OracleError(Exception):
    """The oracle cannot run this model on these inputs."""


@dataclass(frozen=True)
class Oracle:
    name: str
    module: str
    evaluate: Callable[[Path | ModelProto, Sequence[Datum]], Sequence[Datum]]

    def run(self, model: Path | ModelProto, inputs: Sequence[Datum]) -> list[Datum]:
        """The outputs, computed in this process."""
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return [_normalise(output) for output in self.evaluate(model, inputs)]

    def consult(self, model: Path | ModelProto, inputs: Sequence[Datum]) -> list[Datum]:
        """The outputs, computed in a child process, since an oracle may abort on an odd model."""
        import_module(self.module)  # Once here, and not in every child.
        outputs = call_in_child(partial(self.run, model, inputs), timeout=_TIMEOUT_SECONDS)
        if isinstance(outputs, Death):
            reason = outputs.message.partition("\n")[0] if outputs.trace else outputs.code.replace("-", " ")
            raise OracleError(f"{self.name} cannot run it: {reason[:300]}")
        return outputs


def _run_onnxruntime(model: Path | ModelProto, inputs: Sequence[Datum]) -> Sequence[Datum]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its fusions have faults of their own, such as the saturation of 8-bit products on AVX2.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [input.name for input in session.get_inputs()]
    outputs: Sequence[Datum] = session.run(None, dict(zip(names, inputs, strict=True)))
    return outputs


def _run_reference(model: Path | ModelProto, inputs: Sequence[Datum]) -> Sequence[Datum]:
    from onnx.reference import ReferenceEvaluator

    proto = onnx.load(model, format="protobuf") if isinstance(model, Path) else model
    constants = {tensor.name for tensor in proto.graph.initializer}
    names = [input.name for input in proto.graph.input if input.name not in constants]
    return list(ReferenceEvaluator(proto).run(None, dict(zip(names, inputs, strict=True))))


ONNX_RUNTIME = Oracle("ONNX Runtime", "onnxruntime", _run_onnxruntime)
REFERENCE = Oracle("onnx.reference", "onnx.reference", _run_reference)


def installed_oracles() -> list[Oracle]:
    """The quicker first."""
    return [oracle for oracle in (ONNX_RUNTIME, REFERENCE) if find_spec(oracle.module)]


def _normalise(value: Datum) -> Datum:
    if isinstance(value, list | tuple):
        return [_normalise(element) for element in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array
