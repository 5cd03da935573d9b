"""The runtimes that we measure against, each set up for its lowest latency at full precision."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

Run = Callable[[], Any]


def _onnxruntime(model: Path, inputs: Sequence[Any], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feeds)


def _openvino(model: Path, inputs: Sequence[Any], threads: int) -> Run:
    # Without this module OpenVINO reports nothing about its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # It would pin the calling thread, which the other contenders share.
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, list(inputs), share_inputs=True, share_outputs=True)


PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}
