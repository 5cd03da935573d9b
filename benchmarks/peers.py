"""The runtimes that we measure against, each set up for its lowest latency."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

Run = Callable[[Sequence[Any]], Any]


def onnx_runtime(model: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def open_vino(model: Path, threads: int, *, is_held_to_f32: bool = True) -> Run:
    """Left to itself it takes bf16, on a CPU that has it."""
    # Without this module OpenVINO reports nothing about its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # It would pin the calling thread, which the other contenders share.
        "ENABLE_CPU_PINNING": False,
    }
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if is_held_to_f32 else {}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, share_inputs=True, share_outputs=True)


def _on_inputs(load: Callable[[Path, int], Run], model: Path, inputs: Sequence[Any], threads: int) -> Callable[[], Any]:
    return partial(load(model, threads), list(inputs))


# At full precision.
PEERS = {"onnxruntime": partial(_on_inputs, onnx_runtime), "openvino": partial(_on_inputs, open_vino)}
